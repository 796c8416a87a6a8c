"""Carries out the board's errands."""

import re
import shlex
from collections.abc import Callable, Mapping

from controller.dispatch.asuser import scripts
from controller.dispatch.core import errands
from controller.errors import GridnapError
from controller.model.launching import Launch, Launcher
from controller.runner.local import MAX_BRIEF_OUTPUT_BYTES, LocalRunner

LICENCE_TIMEOUT_S = 30.0

MakeKit = Callable[[str, str], tuple[str, dict[str, str]]]  # from a cluster and a pilot's tag: a body and its files


def carry_out(errand: errands.Errand, launchers: Mapping[str, Launcher], make_kit: MakeKit) -> object:
    if isinstance(errand, errands.CountLicences):
        return _used_elsewhere(errand)
    launcher, user = launchers[errand.cluster], errand.user
    match errand:
        case errands.Submit():
            return launcher.submit(user, errand.snapshot, [_launch(errand, start, make_kit) for start in errand.starts])
        case errands.Look():
            return launcher.look(user, errand.runs, errand.fenced)
        case errands.Stage():
            return launcher.stage(user, errand.key, errand.source)
        case errands.AskPriorities():
            return launcher.priorities(errand.jobs)
        case errands.Cancel():
            launcher.cancel(user, errand.job_ids)
        case errands.Unstage():
            launcher.unstage(user, errand.key)
        case errands.SetPriorities():
            (launcher.raise_priority if errand.is_raising else launcher.restore_priority)(errand.formers)
    return None


def _launch(errand: errands.Submit, start: errands.Start, make_kit: MakeKit) -> Launch:
    run = start.run.id
    if start.command:
        return Launch(run, start.pool, start.shape, scripts.command_script(run, start.command))
    body, files = make_kit(errand.cluster, run.tag)
    folder = f'GRIDNAP_RUN="$GRIDNAP_SPOOL"/{shlex.quote(scripts.run_folder(run))}'
    return Launch(run, start.pool, start.shape, scripts.wrapped(run, f"{folder}\n{body}"), files)


def _used_elsewhere(errand: errands.CountLicences) -> int:
    runner = LocalRunner(max_output_bytes=MAX_BRIEF_OUTPUT_BYTES)
    result = runner.run([word.replace("{name}", errand.name) for word in errand.words], LICENCE_TIMEOUT_S)
    if result.status:
        raise GridnapError(f"used_elsewhere_command failed with exit {result.status}")
    if not re.fullmatch(r"[0-9]{1,9}", result.text.strip()):
        raise GridnapError("used_elsewhere_command printed something other than one whole number")
    return int(result.text)
