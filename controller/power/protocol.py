"""What the rest of the program may ask of the nodes' hardware. Every call has a deadline and may raise."""

from collections.abc import Mapping
from typing import Protocol

from controller.model.actions import Login, Power
from controller.model.measurement import Source, Telemetry


class Hardware(Protocol):
    def switch_off(self, node: str, method: str) -> None:
        """Returns once the command is sent, which does not mean that the node is off."""

    def switch_on(self, node: str, method: str) -> None: ...

    def power(self, node: str) -> Power:
        """UNKNOWN if the node has no power reading. A live outlet is none; outlets that are all off read OFF."""

    def cut_outlets(self, node: str, silent_s: float) -> bool:
        """For a node that we halted, silent for that long. True once they read off; False until it has shut down."""

    def veto(self, node: str) -> str:
        """Why the node must not sleep now; empty if it may."""

    def health(self, node: str) -> str:
        """Why the node is not fit for jobs; empty if it is."""

    def try_login(self, node: str) -> tuple[Login, str]:
        """And why not. It does not raise."""

    def restart_daemon(self, node: str) -> None: ...

    def run_hook(self, node: str, *, is_before_sleep: bool) -> None: ...


class Gauges(Protocol):
    """Every meter and sensor of the site."""

    @property
    def sources(self) -> Mapping[Source, str]:
        """Each, with the device that answers for it. Sources of one device, such as a PDU, have the same."""

    def read(self, source: Source) -> Telemetry:
        """Never raises for a device's fault, which it tells in `error`."""
