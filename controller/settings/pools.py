"""Where and how users' graphs and sweeps run."""

from typing import Annotated

from pydantic import Field, PlainValidator

from controller.settings import values
from controller.settings.values import Name, Table

DEFAULT_PILOT_PORT = 8741
_WORD = r"^\w[\w.+-]*$"

Characteristics = dict[str, bool | int | float | str | tuple[str, ...]]
_PilotAddress = Annotated[values.Address, PlainValidator(lambda value: values.parse_address(value, DEFAULT_PILOT_PORT))]


class PoolSettings(Table):
    name: Name = "default"
    """What a graph calls it."""
    cluster: Name | None = None
    """The cluster that it is in. Default: the only one."""
    queue: str | None = Field(None, pattern=_WORD)
    """The queue or partition. Default: the engine's choice."""
    slots: int | None = Field(None, ge=1)
    """What is shared out. More keeps a backlog in the engine. Default: all of the queue's, asleep or not."""
    max_dispatch_key: int | None = Field(None, ge=0)
    """Users choose their keys, and a large one takes the pool. With this, keys count from 0 to here. Default: no
    limit."""
    walltime_s: values.PositiveSeconds | None = Field(None, alias="walltime")
    """For a task with neither a walltime nor a timeout. Default: the engine's."""
    parallel_environment: str | None = Field(None, pattern=_WORD)
    """Grid Engine: for several cores on one node. Default: one of the queue's with the rule `$pe_slots`."""
    multi_node_environment: str | None = Field(None, pattern=_WORD)
    """Grid Engine: for several nodes. Default: one whose rule is the cores on each node."""
    memory_resource: str | None = Field(None, pattern=_WORD)
    """How memory is asked for, in [Grid Engine](grid-engine.md#submitted-work), [OAR](oar.md#submitted-work) or
    [Slurm](slurm.md#submitted-work)."""
    best_effort_queue: str | None = Field(None, pattern=_WORD)
    """Where best-effort tasks go; each engine's page has its default."""
    options: values.Argv | None = None
    """More words for `qsub`, `oarsub` or `sbatch`."""
    requests: dict[str, values.Argv] = Field(default_factory=dict)
    """Requirements that the engine is to meet instead of `characteristics`: `{ gpu = ["-l", "gpu={value}"] }`."""
    characteristics: Characteristics = Field(default_factory=dict)
    """What its nodes have, such as `{ os = "linux", softs = ["nuke"] }`."""
    site: str = ""
    """A label that [data](graphs.md#data) is matched by."""
    machine: str = ""
    """Another such label. Default: the cluster's name."""


class ClusterDispatch(Table):
    spool: str | None = Field(None, pattern=r"^/[^\x00-\x1f]*$")
    """[The spool](pools.md#the-spool), as the master and the nodes name it. Default: each user's home."""
    spool_lag_s: values.Seconds = Field(60.0, alias="spool_lag")
    """How long an outcome may take to show there. A job that has gone without one for so long is lost. A
    command's [lease](graphs.md#lost-nodes) lasts twice as long."""
    max_live_jobs: int = Field(1000, ge=1)
    """Our jobs in the engine at once."""
    max_queued_jobs: int = Field(100, ge=1)
    """Those of them that wait."""
    as_user_program: str | None = Field(None, pattern=r"^/[^\x00-\x1f]*$")
    """The path of `gridnap-as-user`, for sudo. Default: the one beside `gridnap`."""
    pilot_address: _PilotAddress | None = None
    """How this cluster's nodes reach the listener. Default: `pilot_listen`'s."""


class DispatchSettings(Table):
    min_uid: int = Field(1000, ge=1)
    """Lower ones are system accounts, and are refused."""
    retry_after_s: values.Seconds = Field(20.0, alias="retry_after")
    """From a failed attempt to the next."""
    archive_after_s: values.PositiveSeconds = Field(30 * 86400.0, alias="archive_after")
    """From a graph's end."""
    pilot_listen: _PilotAddress | None = None
    """Where pilots call in, such as `"192.0.2.1:8741"`. Default: no pilots."""
    pilot_idle_s: values.PositiveSeconds = Field(30.0, alias="pilot_idle")
    """How long a pilot waits for its graph's next stage."""


class LicenceSettings(Table):
    name: Name
    """What a task calls it."""
    count: int = Field(ge=0)
    """A command holds one, from its submission to its end."""
    used_elsewhere_command: values.Argv | None = None
    """Words, with `{name}`, that print how many are in use outside gridnap. While it fails, none is given out."""
    every_s: values.PositiveSeconds = Field(30.0, alias="every")
    """How often that runs."""
