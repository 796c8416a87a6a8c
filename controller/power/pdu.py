"""Reads and switches the outlets of one PDU. Whether an outlet may be switched is decided elsewhere."""

import contextlib
import time
from dataclasses import dataclass
from typing import Any

from controller.errors import GridnapError, NoAnswerError
from controller.model.actions import Power
from controller.power.snmp import SnmpClient
from controller.settings.devices import Outlet, OutletOids, PduSettings

READ_BACK_EVERY_S = 0.3


def _model(**keys: Any) -> OutletOids:
    return OutletOids.model_validate({k: f"1.3.6.1.4.1.{v}" if k.endswith("_oid") else v for k, v in keys.items()})


MODELS = {
    "apc-rpdu": _model(
        state_oid="318.1.1.12.3.5.1.1.4", state_on=1, state_off=2,
        switch_oid="318.1.1.12.3.3.1.1.4", switch_on=1, switch_off=2,
        label_oid="318.1.1.12.3.5.1.1.2",
    ),
    # Its state does have on and off the other way round from its command.
    "apc-rpdu2": _model(
        state_oid="318.1.1.26.9.2.3.1.5", state_on=2, state_off=1,
        switch_oid="318.1.1.26.9.2.4.1.5", switch_on=1, switch_off=2,
        watts_oid="318.1.1.26.9.4.3.1.7", label_oid="318.1.1.26.9.2.3.1.3",
    ),
    "raritan": _model(
        state_oid="13742.6.4.1.2.1.3", state_on=7, state_off=8,
        switch_oid="13742.6.4.1.2.1.2", switch_on=1, switch_off=0,
        watts_oid="13742.6.5.4.3.1.4.{outlet}.5", watts_digits_oid="13742.6.3.5.4.1.7.{outlet}.5",
        label_oid="13742.6.3.5.3.1.3",
    ),
    # What is written is a delay in seconds.
    "eaton": _model(
        state_oid="534.6.6.7.6.6.1.2", state_on=1, state_off=0,
        switch_oid="534.6.6.7.6.6.1.4", switch_off_oid="534.6.6.7.6.6.1.3", switch_on=0, switch_off=0,
        watts_oid="534.6.6.7.6.5.1.3", label_oid="534.6.6.7.6.1.1.3",
    ),
    "sentry4": _model(
        state_oid="1718.4.1.8.3.1.1", state_on=1, state_off=2,
        switch_oid="1718.4.1.8.5.1.2", switch_on=1, switch_off=2,
        watts_oid="1718.4.1.8.3.1.7", label_oid="1718.4.1.8.2.1.3",
    ),
}  # fmt: skip
# While this is false, the watts are no reading, and 0 would pass for a node that has shut down.
_HAS_WATTS_OIDS = {"raritan": "1.3.6.1.4.1.13742.6.5.4.3.1.2.{outlet}.5"}
_FALSE = 2


@dataclass(frozen=True, slots=True)
class OutletReading:
    power: Power  # UNKNOWN while a switch is pending, and on an outlet that is only metered
    watts: float | None
    label: str


class Pdu:
    def __init__(self, settings: PduSettings) -> None:
        self.settings = settings
        self._oids = settings.custom or MODELS[settings.model]
        self._snmp = SnmpClient(settings, f"the PDU {settings.name}")

    @property
    def is_metered(self) -> bool:
        return self.settings.metered and bool(self._oids.watts_oid)

    def read(self, outlet: Outlet) -> OutletReading:
        oids = self._oids
        of_watts = oids.watts_oid, oids.watts_digits_oid, _HAS_WATTS_OIDS.get(self.settings.model)
        patterns = [oids.state_oid, oids.label_oid, *(pattern if self.is_metered else None for pattern in of_watts)]
        asked = [self._oid(pattern or "", outlet) for pattern in patterns]
        state, label, raw, digits, has_watts = map(self._snmp.get(list(filter(None, asked))).get, asked)
        if state is None and raw is None:
            raise GridnapError(f"the PDU {outlet.pdu} has no outlet {outlet.number}, or is no {self.settings.model}")
        digits = digits if oids.watts_digits_oid else 0
        raw = None if has_watts == _FALSE else raw
        watts = None
        if isinstance(raw, int) and raw >= 0 and isinstance(digits, int) and 0 <= digits < 10:  # -1 means no meter
            watts = raw * oids.watts_scale / 10**digits
        power = Power.ON if state in oids.state_on else Power.OFF if state in oids.state_off else Power.UNKNOWN
        return OutletReading(power, watts, label if isinstance(label, str) else "")

    def switch(self, outlet: Outlet, wanted: Power) -> None:
        """Returns once the outlet reads as wanted."""
        oids, unanswered = self._oids, ""
        pattern = oids.switch_oid if wanted is Power.ON else oids.switch_off_oid or oids.switch_oid
        try:
            self._snmp.set(self._oid(pattern, outlet), oids.switch_on if wanted is Power.ON else oids.switch_off)
        except NoAnswerError as error:  # it may have switched all the same
            unanswered = f": {error}"
        deadline_s = time.monotonic() + self.settings.switch_timeout_s
        while True:
            with contextlib.suppress(GridnapError):  # some PDUs stumble while a relay moves
                if self.read(outlet).power is wanted:
                    return
            if time.monotonic() > deadline_s:
                word = "on" if wanted is Power.ON else "off"
                raise GridnapError(f"the outlet {outlet} does not read {word} after it was switched {word}{unanswered}")
            time.sleep(READ_BACK_EVERY_S)

    def _oid(self, pattern: str, outlet: Outlet) -> str:
        return pattern.replace("{outlet}", self.settings.index_of(outlet))
