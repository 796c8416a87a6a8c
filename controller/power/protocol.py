"""What the rest of the program may ask of the nodes' hardware. Every call has a deadline and may raise."""

from typing import Protocol

from controller.model.actions import Power


class Hardware(Protocol):
    def switch_off(self, node: str, method: str) -> None:
        """Returns once the command is sent, which does not mean that the node is off."""

    def switch_on(self, node: str, method: str) -> None: ...

    def power(self, node: str) -> Power:
        """UNKNOWN if the node has no power reading."""

    def veto(self, node: str) -> str:
        """Why the node must not sleep now; empty if it may."""

    def health(self, node: str) -> str:
        """Why the node is not fit for jobs; empty if it is."""
