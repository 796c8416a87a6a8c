"""How often devices are read, and how long their samples are kept. docs/meters.md explains them."""

from typing import Self

from pydantic import Field, model_validator

from controller.settings import values
from controller.settings.table import Table

DEFAULT_READS_PER_S = 20.0
DEFAULT_SENSOR_LOGS_PER_S = 1.0


class MeterSettings(Table):
    enabled: bool = True
    every_s: values.PositiveSeconds = Field(60.0, alias="every")
    spacing_s: values.Seconds = Field(0.2, alias="spacing")
    at_once: int = Field(32, ge=1, le=512)
    settle_s: values.Seconds = Field(30.0, alias="settle")
    learn: bool = True
    warn_after_s: values.Seconds = Field(900.0, alias="warn_after")
    log_sensors_every_s: values.Seconds = Field(300.0, alias="log_sensors_every")
    keep_raw_s: values.PositiveSeconds = Field(2 * 86400.0, alias="keep_raw")
    keep_hourly_s: values.PositiveSeconds = Field(30 * 86400.0, alias="keep_hourly")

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
