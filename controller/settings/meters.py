"""What is measured, and the limits on it: the nodes' meters, circuits, temperature sensors and UPSes."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from controller.settings import values
from controller.settings.devices import Integers, Oid, SnmpDevice
from controller.settings.values import AnyCase, Name, Table

DEFAULT_READS_PER_S = 20.0
DEFAULT_SENSOR_LOGS_PER_S = 1.0
HYSTERESIS_CELSIUS = 2.0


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


class Circuit(Table):
    name: Name
    """Shown as the cause when it holds a node back."""
    watts: float = Field(gt=0)
    """What these nodes may draw together. Take off what else the circuit feeds."""
    nodes: values.NodeNames
    """A node may be on several circuits."""


class SensorSettings(SnmpDevice):
    oid: Oid
    """The temperature, as a number or as text that begins with one."""
    scale: float = Field(1.0, gt=0)
    """0.1 for tenths of a degree."""
    unit: Annotated[Literal["celsius", "fahrenheit"], AnyCase] = "celsius"
    """Or `"fahrenheit"`."""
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


class UpsSettings(SnmpDevice):
    model: Annotated[Literal["rfc1628", "apc"], AnyCase] = "rfc1628"
    """The standard UPS-MIB, or `"apc"` for PowerNet, whose self-test counts as mains."""
    oid: Oid | None = None
    """What to read, in place of `model`."""
    on_battery: Integers = ()
    """Its values on battery."""
    on_mains: Integers = ()
    """If given, a value in neither list is an unknown state. Default: all others."""
    name: Name
    """Shown in messages and metrics."""
    every_s: values.PositiveSeconds = Field(10.0, alias="every")
    """How often it is read."""
    nodes: values.NodeNames | None = None
    """Those that it feeds. Default: all."""
    shed_after_s: values.Seconds = Field(60.0, alias="shed_after")
    """A shorter spell on battery only holds wakes back."""

    @model_validator(mode="after")
    def _custom_is_whole(self) -> Self:
        if bool(self.oid) != bool(self.on_battery) or (self.on_mains and not self.oid):
            raise ValueError('a custom UPS needs both oid = "..." and its values on battery, such as on_battery = [3]')
        if self.oid and "model" in self.model_fields_set:
            raise ValueError("oid takes the place of model; drop one of them")
        if set(self.on_battery) & set(self.on_mains):
            raise ValueError("a value is in both on_battery and on_mains; keep it in one")
        return self
