"""How often devices are read, and how long their samples are kept. docs/meters.md explains them."""

from typing import Self

from pydantic import Field, model_validator

from controller.settings import values
from controller.settings.table import Table

DEFAULT_READS_PER_S = 20.0
DEFAULT_SENSOR_LOGS_PER_S = 1.0


class MeterSettings(Table):
    enabled: bool = True
    """Whether nodes are read. Sensors and UPSes are read regardless, each at its own `every`."""
    every_s: values.PositiveSeconds = Field(60.0, alias="every")
    """The time between two readings of a node. Unless set, above 1,200 nodes it is 1 s for each 20."""
    spacing_s: values.Seconds = Field(0.2, alias="spacing")
    """The least rest between two reads of one device, such as two outlets of a PDU."""
    at_once: int = Field(32, ge=1, le=512)
    """How many nodes are read at a time. Those whose last read failed have half as many threads of their own."""
    settle_s: values.Seconds = Field(30.0, alias="settle")
    """How long after a change of state readings are not used. Set it above the time that your BMCs average over."""
    learn: bool = True
    """With `false`, estimates use only the `watts` of the settings. What was learned is kept."""
    warn_after_s: values.Seconds = Field(900.0, alias="warn_after")
    """When `status` warns of a running node's meter, or a room sensor, that gives nothing good."""
    log_sensors_every_s: values.Seconds = Field(300.0, alias="log_sensors_every")
    """How often a node's temperatures and fans go into the ledger. Unless set, above 300 nodes it is 1 s for each."""
    keep_raw_s: values.PositiveSeconds = Field(2 * 86400.0, alias="keep_raw")
    """The age at which samples are rolled up into hours."""
    keep_hourly_s: values.PositiveSeconds = Field(30 * 86400.0, alias="keep_hourly")
    """The age at which hours are rolled up into days, which stay."""

    @model_validator(mode="after")
    def _hours_outlast_raw_samples(self) -> Self:
        if "keep_hourly_s" in self.model_fields_set and self.keep_hourly_s < self.keep_raw_s:
            raise ValueError("keep_hourly is shorter than keep_raw; raise it")
        return self

    def for_site(self, node_count: int) -> Self:
        """Defaults stretch on a large site, which bounds the daemon's work and the ledger's rows."""
        least_s = {
            "every_s": node_count / DEFAULT_READS_PER_S,
            "log_sensors_every_s": node_count / DEFAULT_SENSOR_LOGS_PER_S,
            "keep_hourly_s": self.keep_raw_s,
        }
        unset = least_s.keys() - self.model_fields_set
        return self.model_copy(update={key: max(getattr(self, key), least_s[key]) for key in unset})
