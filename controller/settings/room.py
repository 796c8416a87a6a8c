"""The machine room's limits: circuits, temperature sensors and UPSes."""

from typing import Self

from pydantic import Field, model_validator

from controller.settings import values
from controller.settings.devices import SnmpThermometer, SnmpUps
from controller.settings.table import Name, Table

HYSTERESIS_CELSIUS = 2.0


class Circuit(Table):
    name: Name
    """Shown as the cause when it holds a node back."""
    watts: float = Field(gt=0)
    """What these nodes may draw together. Take off what else the circuit feeds."""
    nodes: values.NodeNames
    """A node may be on several circuits."""


class SensorSettings(SnmpThermometer):
    name: Name
    """Shown in messages and metrics."""
    every_s: values.PositiveSeconds = Field(30.0, alias="every")
    """How often it is read."""
    nodes: values.NodeNames | None = None
    """Those that its limit applies to. Default: all."""
    max_celsius: float | None = Field(None, gt=0, lt=100)
    """Above it, the limit trips. Without it, the sensor is only logged."""
    resume_celsius: float | None = None
    """At it, the limit ends. Default: 2 below."""

    @model_validator(mode="after")
    def _resumes_below_its_limit(self) -> Self:
        if self.resume_celsius is not None and (self.max_celsius is None or self.resume_celsius >= self.max_celsius):
            raise ValueError("resume_celsius needs a max_celsius above it")
        return self


class UpsSettings(SnmpUps):
    name: Name
    """Shown in messages and metrics."""
    every_s: values.PositiveSeconds = Field(10.0, alias="every")
    """How often it is read."""
    nodes: values.NodeNames | None = None
    """Those that it feeds. Default: all."""
    shed_after_s: values.Seconds = Field(60.0, alias="shed_after")
    """A shorter spell on battery only holds wakes back."""
