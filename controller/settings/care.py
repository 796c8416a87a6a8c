"""What gridnap does besides sleeping and waking: repairs, lending and alerts."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from controller.settings import values
from controller.settings.table import OneOrMore, Table

_QUEUE_OR_GROUP = r"^@?[\w.+-]+$"


class RepairSettings(Table):
    grace_s: values.Seconds = Field(120.0, alias="grace")
    restart_command: str | None = None
    clear_errors: bool = False
    return_nodes: bool = False
    power_cycle: bool = False
    power_on: bool = False
    retry_quarantined: bool = False
    leave_on_s: values.Seconds | None = Field(None, alias="leave_on")
    attempts: int = Field(3, ge=1, le=20)
    backoff_s: values.PositiveSeconds = Field(default_factory=lambda given: max(given["grace_s"], 1.0), alias="backoff")
    max_failing: int | None = Field(None, ge=1)

    @property
    def is_on(self) -> bool:
        kinds = self.clear_errors, self.return_nodes, self.power_cycle, self.power_on, self.retry_quarantined
        return bool(self.restart_command) or any(kinds)


class Lending(Table):
    nodes: values.NodeNames
    queue: str = Field(pattern=_QUEUE_OR_GROUP)
    host_group: str = Field(pattern=_QUEUE_OR_GROUP)
    after_s: values.Seconds = Field(300.0, alias="after")
    max_nodes: int | None = Field(None, ge=1)

    @property
    def group(self) -> str:
        return "@" + self.host_group.removeprefix("@")


class AlertSettings(Table):
    urls: Annotated[tuple[str, ...], OneOrMore] = Field((), repr=False)
    urls_file: values.FilePath | None = None
    blind_after_s: values.Seconds = Field(300.0, alias="blind_after")

    @model_validator(mode="after")
    def _has_somewhere_to_go(self) -> Self:
        if not (self.urls or self.urls_file):
            raise ValueError('add urls = ["mailto://..."], or a urls_file for those with a secret in them')
        return self
