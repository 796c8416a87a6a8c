"""What a pilot may say, all of which its user can forge; and what the listener then asks of the dispatcher."""

import re
from typing import Annotated, Literal, NamedTuple, Protocol

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from controller.model.launching import COMMAND_NAME, Trace

MAX_QUESTION_BYTES = 4096

_Tag = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.-]{1,128}$")]


class _Strict(BaseModel):
    model_config = ConfigDict(strict=True, frozen=True)


class _Trace(_Strict):
    has_started: bool = False
    host: str = ""
    frames_done: int = Field(0, ge=0, lt=2**31)
    ending: Literal["exit", "timeout", "killed", "fenced"]
    exit_status: int | None = Field(None, ge=-255, le=255)
    seconds: float | None = Field(None, le=1e9, allow_inf_nan=False)
    missing_command: str = ""


class Finished(_Strict):
    run: _Tag
    trace: dict[str, object]

    def checked(self) -> tuple[str, Trace]:
        """A bad trace counts as none. To refuse it would cost the whole pilot for one command's output."""
        try:
            said = _Trace.model_validate(self.trace)
        except ValidationError:
            return self.run, Trace(has_started=True, ending="killed")
        host = said.host if re.fullmatch(r"[A-Za-z0-9_.-]{1,255}", said.host) else ""
        seconds = said.seconds and max(said.seconds, 0.0)  # a node's clock may be set back
        missing = said.missing_command if COMMAND_NAME.fullmatch(said.missing_command) else ""
        trace = Trace(said.has_started, host, said.frames_done, said.ending, said.exit_status, seconds, missing)
        return self.run, trace


class Question(_Strict):
    """With `running`, whether that run may go on. Else a pull."""

    pilot: _Tag
    token: str = Field(pattern=r"^[0-9a-f]{64}$")
    running: _Tag | None = None
    finished: Finished | None = None


class Assignment(NamedTuple):
    tag: str = ""  # of the command's run; empty if there is none just now
    script: str = ""  # for sh, with $GRIDNAP_SPOOL set
    must_leave: bool = False


class CommandSource(Protocol):
    """Pilots and runs are named by their tags. Calls come from many threads; GridnapError means: try again."""

    def pull(self, pilot: str, finished: tuple[str, Trace] | None) -> Assignment:
        """Safe to repeat: until a run is reported as finished, it is the answer again."""

    def may_go_on(self, pilot: str, run: str) -> bool:
        """False once the run is to be ended."""
