"""Calls the sh program `gridnap-node` on a host: our own copy, or the one that the host forces on our key."""

import functools
import re
from importlib import resources

from controller.errors import GridnapError
from controller.runner.local import Result
from controller.runner.remote import Shell

# As in the program. An installed one of another number refuses even what a wake needs, so add to its answers instead.
PROTOCOL = 1
TIMEOUT_S = 20.0
_GREETING = b"\ngridnap-node answers\n"


class RefusedError(GridnapError):
    """The host let us in, but does not let us do this."""


def ask(shell: Shell, verb: str, *values: str, timeout_s: float = TIMEOUT_S) -> Result:
    """The result is the verb's own: a refusal, or a forced command that is not ours, raises whatever its status."""
    words = [f"GRIDNAP_NODE={PROTOCOL}", "sh", "-s", verb, *map(_plain_word, values)]
    result = shell.run(words, timeout_s, _text())
    _, greeting, stdout = result.stdout.partition(_GREETING)
    if not greeting:
        raise RefusedError(f"the login was refused `{verb}`, with {result.complaint}")
    return Result(result.status, stdout, result.stderr)


def _plain_word(value: str) -> str:
    """One that no shell needs quoted, so that a forced command can read it without evaluating anything."""
    return re.sub(rb"[^\w./:-]", lambda found: b"%%%03o" % found[0][0], value.strip().encode()).decode() or "%040"


@functools.cache
def _text() -> bytes:
    return (resources.files("controller.power") / "gridnap-node").read_bytes()
