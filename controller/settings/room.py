"""The machine room's limits: circuits, temperature sensors and UPSes."""

from typing import Self

from pydantic import Field, model_validator

from controller.settings import values
from controller.settings.devices import SnmpThermometer, SnmpUps
from controller.settings.table import Name, Table

HYSTERESIS_CELSIUS = 2.0


class Circuit(Table):
    name: Name
    watts: float = Field(gt=0)
    nodes: values.NodeNames


class SensorSettings(SnmpThermometer):
    name: Name
    every_s: values.PositiveSeconds = Field(30.0, alias="every")
    nodes: values.NodeNames | None = None  # None: all
    max_celsius: float | None = Field(None, gt=0, lt=100)
    resume_celsius: float | None = None

    @model_validator(mode="after")
    def _resumes_below_its_limit(self) -> Self:
        if self.resume_celsius is not None and (self.max_celsius is None or self.resume_celsius >= self.max_celsius):
            raise ValueError("resume_celsius needs a max_celsius above it")
        return self


class UpsSettings(SnmpUps):
    name: Name
    every_s: values.PositiveSeconds = Field(10.0, alias="every")
    nodes: values.NodeNames | None = None
    shed_after_s: values.Seconds = Field(60.0, alias="shed_after")
