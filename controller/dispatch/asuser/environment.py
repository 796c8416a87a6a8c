"""Which variables of the submitting shell reach a command."""

import re
from collections.abc import Iterator, Mapping

from controller.gridengine.registry import adapter_named
from controller.model.engines import ENGINES

VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_SUBMITTERS = [adapter_named(name).submitter_class for name in ENGINES]
# These would be wrong even where the job has none of its own, as they tell of another shell, job or node.
_LEFT_BEHIND = re.compile(
    "|".join(
        [
            "_|PWD|OLDPWD|SHLVL|OPTIND|PPID|E?UID|SHELLOPTS|BASHOPTS|BASH_VERSINFO|HOSTNAME|HOST",
            "(CUDA|ROCR|HIP)_VISIBLE_DEVICES|GPU_DEVICE_ORDINAL|ZE_AFFINITY_MASK",
            "(PULI|SWEEP|ROW|gn)_.*|GRIDNAP_(SPOOL|RUN|NODES|OUTPUT|ATTEMPT)",
            *(own.job_variable_pattern for own in _SUBMITTERS),
        ]
    )
)
_JOBS_OWN_WINS = {"HOME", "USER", "LOGNAME", "TMPDIR"}.union(*(own.plainly_named_variables for own in _SUBMITTERS))


def carried(environment: Mapping[str, str]) -> Iterator[tuple[str, str, bool]]:
    """Each name and value, and whether it gives way to a value that the job has already."""
    for name, value in environment.items():
        if VARIABLE.fullmatch(name) and (name in _JOBS_OWN_WINS or not _LEFT_BEHIND.fullmatch(name)):
            yield name, value, name in _JOBS_OWN_WINS
