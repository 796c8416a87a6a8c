"""Where and how users' graphs and sweeps run."""

from typing import Annotated

from pydantic import Field, PlainValidator

from controller.settings import values
from controller.settings.table import Name, Table

DEFAULT_PILOT_PORT = 8741
_WORD = r"^\w[\w.+-]*$"

Characteristics = dict[str, bool | int | float | str | tuple[str, ...]]
_PilotAddress = Annotated[values.Address, PlainValidator(lambda value: values.parse_address(value, DEFAULT_PILOT_PORT))]


class PoolSettings(Table):
    name: Name = "default"
    cluster: Name | None = None  # needed only where there are several
    queue: str | None = Field(None, pattern=_WORD)  # else the engine chooses
    slots: int | None = Field(None, ge=1)  # else all that the queue has
    max_dispatch_key: int | None = Field(None, ge=0)
    walltime_s: values.PositiveSeconds | None = Field(None, alias="walltime")
    parallel_environment: str | None = Field(None, pattern=_WORD)
    multi_node_environment: str | None = Field(None, pattern=_WORD)
    memory_resource: str | None = Field(None, pattern=_WORD)
    best_effort_queue: str | None = Field(None, pattern=_WORD)
    options: values.Argv | None = None
    requests: dict[str, values.Argv] = Field(default_factory=dict)  # for each requirement, words with {value}
    characteristics: Characteristics = Field(default_factory=dict)
    site: str = ""
    machine: str = ""  # else the cluster's name


class ClusterDispatch(Table):
    spool: str | None = Field(None, pattern=r"^/[^\x00-\x1f]*$")  # on the master and the nodes; else in each home
    spool_lag_s: values.Seconds = Field(60.0, alias="spool_lag")
    max_live_jobs: int = Field(1000, ge=1)
    max_queued_jobs: int = Field(100, ge=1)
    as_user_program: str | None = Field(None, pattern=r"^/[^\x00-\x1f]*$")  # else the one beside `gridnap`
    pilot_address: _PilotAddress | None = None  # how its nodes reach the listener


class DispatchSettings(Table):
    min_uid: int = Field(1000, ge=1)
    retry_after_s: values.Seconds = Field(20.0, alias="retry_after")
    archive_after_s: values.PositiveSeconds = Field(30 * 86400.0, alias="archive_after")
    pilot_listen: _PilotAddress | None = None
    pilot_idle_s: values.PositiveSeconds = Field(30.0, alias="pilot_idle")


class LicenceSettings(Table):
    name: Name
    count: int = Field(ge=0)
    used_elsewhere_command: values.Argv | None = None
    every_s: values.PositiveSeconds = Field(30.0, alias="every")
