"""What the listener asks of the dispatch tree for a pilot that has shown its token."""

from typing import NamedTuple, Protocol

from controller.model.launching import Trace


class Assignment(NamedTuple):
    tag: str = ""  # of the command's run; empty if there is none just now
    script: str = ""  # for sh, with $GRIDNAP_SPOOL set
    must_leave: bool = False


class Desk(Protocol):
    """Pilots and runs are named by their tags. Calls come from many threads; GridnapError means: try again."""

    def pull(self, pilot: str, finished: tuple[str, Trace] | None) -> Assignment:
        """Safe to repeat: until a run is reported as finished, it is the answer again."""

    def may_go_on(self, pilot: str, run: str) -> bool:
        """False once the run is to be ended."""
