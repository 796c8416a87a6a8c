"""What gridnap does besides sleeping and waking: repairs, lending and alerts."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from controller.settings import values
from controller.settings.table import OneOrMore, Table

_QUEUE_OR_GROUP = r"^@?[\w.+-]+$"


class RepairSettings(Table):
    grace_s: values.Seconds = Field(120.0, alias="grace")
    """How long a fault must last. It begins anew whenever the master has been away."""
    restart_command: str | None = None
    """A shell line, run over SSH on a node that lets us in while its execd, slurmd or OAR sshd is silent. Write one
    that starts the daemon and leaves jobs alone."""
    clear_errors: bool = False
    """Grid Engine: `qmod -cq` on a queue instance in the error state, once the node is healthy."""
    return_nodes: bool = False
    """Sets a Suspected node Alive in OAR, or resumes one that Slurm itself set down, once it is healthy."""
    power_cycle: bool = False
    """Cuts the power of a [hung node](repairs.md#hung-nodes) through its BMC, and wakes it. Needs `[ssh]`."""
    power_on: bool = False
    """Powers nodes on [after a power cut](repairs.md#power-cuts)."""
    retry_quarantined: bool = False
    """Tries [quarantined nodes](repairs.md#quarantined-nodes) again."""
    leave_on_s: values.Seconds | None = Field(None, alias="leave_on")
    """How long a sleeper that someone switched on by hand stays on. Default: as long as `idle`."""
    attempts: int = Field(3, ge=1, le=20)
    """Of each kind, on each node."""
    backoff_s: values.PositiveSeconds = Field(default_factory=lambda given: max(given["grace_s"], 1.0), alias="backoff")
    """The wait after the first attempt. Each later wait is four times longer. Default: `grace`."""
    max_failing: int | None = Field(None, ge=1)
    """If more fail within 5 minutes of one another, none of those is repaired. Default: a tenth of the nodes, at least
    2."""

    @property
    def is_on(self) -> bool:
        kinds = self.clear_errors, self.return_nodes, self.power_cycle, self.power_on, self.retry_quarantined
        return bool(self.restart_command) or any(kinds)


class Lending(Table):
    nodes: values.NodeNames
    """Those that may be lent."""
    queue: str = Field(pattern=_QUEUE_OR_GROUP)
    """The queue that borrows them."""
    host_group: str = Field(pattern=_QUEUE_OR_GROUP)
    """They are added to it. The queue's `hostlist` must have it."""
    after_s: values.Seconds = Field(300.0, alias="after")
    """How long jobs must have found no room."""
    max_nodes: int | None = Field(None, ge=1)
    """Lent at one time. Default: no limit."""

    @property
    def group(self) -> str:
        return "@" + self.host_group.removeprefix("@")


class AlertSettings(Table):
    urls: Annotated[tuple[str, ...], OneOrMore] = Field((), repr=False)
    """[Apprise](https://github.com/caronc/apprise) URLs: `mailto://`, `slack://`, `mmost://`, `json://` for a webhook,
    and others."""
    urls_file: values.FilePath | None = None
    """One URL on each line. Put those with a password or a token here."""
    blind_after_s: values.Seconds = Field(300.0, alias="blind_after")
    """How long an engine may be unreadable before that is told."""

    @model_validator(mode="after")
    def _has_somewhere_to_go(self) -> Self:
        if not (self.urls or self.urls_file):
            raise ValueError('add urls = ["mailto://..."], or a urls_file for those with a secret in them')
        return self
