"""Reads the helper's replies. A user can forge all that is in the spool, so nothing here is taken on trust."""

import codecs
import re
from typing import Any, Literal, TypeVar

from pydantic import Base64Bytes, BaseModel, Field, TypeAdapter, ValidationError

from controller.errors import GridnapError, NoAnswerError
from controller.model.launching import LogPart, Trace

MAX_MESSAGE_CHARACTERS = 600
MAX_PATH_CHARACTERS = 4096
_HOST = re.compile(r"[A-Za-z0-9._-]{1,255}")
_COUNT = re.compile(r"[0-9]{1,12}")

T = TypeVar("T")


class Submission(BaseModel):
    output: str = ""
    error: str = ""


class Cancellation(BaseModel):
    status: int
    said: str


class Notes(BaseModel):
    claim: Literal["", "script", "fence", "no room"] = ""
    host: str = ""
    frames: str = ""
    end: str = ""

    def trace(self) -> Trace:
        if self.claim != "script":
            return Trace(ending="fenced" if self.claim == "fence" else "")
        host = self.host.strip() if _HOST.fullmatch(self.host.strip()) else ""
        try:
            end = _End.model_validate_json(self.end)
        except ValidationError:
            return Trace(True, host, int(self.frames) if _COUNT.fullmatch(self.frames.strip()) else 0)
        if (end.ending == "exit") != (end.exit_status is not None):
            return Trace(True, host, end.frames_done)
        return Trace(True, host, end.frames_done, end.ending, end.exit_status, end.seconds)


class _End(BaseModel, strict=True):
    frames_done: int = Field(ge=0, lt=10**12)
    ending: Literal["exit", "timeout", "killed"]
    exit_status: int | None = Field(ge=0, le=255)
    seconds: float = Field(ge=0, le=1e9)


class Log(BaseModel):
    content: Base64Bytes
    start: int = Field(ge=0, lt=1 << 63)
    size: int = Field(ge=0, lt=1 << 63)
    path: str = Field(max_length=MAX_PATH_CHARACTERS)

    def part(self, most_bytes: int) -> LogPart:
        content = self.content[:most_bytes]
        # A character cut in two by `most_bytes` is left for the next part, unless it is all that there is.
        is_final = self.start + len(content) >= self.size
        text, used = codecs.utf_8_decode(content, "replace", is_final)
        if not used:
            text, used = content.decode(errors="replace"), len(content)
        return LogPart(text, self.start + used, self.size, printable(self.path, MAX_PATH_CHARACTERS))


class _Reply(BaseModel):
    result: Any = None
    error: str = ""
    is_silence: bool = False


def result_of(output: bytes, kind: TypeAdapter[T]) -> T:
    """Raises the helper's own error, if it gave one."""
    try:
        # The last line, since a login's start-up files may print others.
        reply = _Reply.model_validate_json(output.rstrip().rpartition(b"\n")[2])
        if reply.error:
            raise (NoAnswerError if reply.is_silence else GridnapError)(printable(reply.error))
        return kind.validate_python(reply.result)
    except ValidationError:
        said = printable(output[:200].decode(errors="replace"))
        raise GridnapError(f"gridnap-as-user gave a reply that gridnap cannot read: {said}") from None


def printable(text: str, most_characters: int = MAX_MESSAGE_CHARACTERS) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text[:most_characters]).strip()
