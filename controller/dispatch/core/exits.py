"""Words for a command's exit status."""

import re

from controller.model.launching import COMMAND_NAME, NOT_FOUND_STATUS, Trace

_NAMED = re.compile(f"the command {COMMAND_NAME.pattern} was not found")


def note(trace: Trace, *, has_own_environment: bool) -> str:
    said = f"it exited with {trace.exit_status}"
    if trace.exit_status != NOT_FOUND_STATUS:
        return said
    if not (name := trace.missing_command):
        return f"{said}, as when a command or a library is not found; see its log"
    said += f": the command {name} was not found" + (trace.host and f" on {trace.host}")
    return said if has_own_environment or "/" in name else f"{said}; submit with -V to give it your PATH"


def without_command_name(reason: str) -> str:
    """For those who may not see a command line."""
    return _NAMED.sub("a command was not found", reason)
