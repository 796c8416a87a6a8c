"""A command run as a service's account, with just the environment that the service would give it."""

import os
import pwd
from collections.abc import Mapping, Sequence

from controller.errors import GridnapError
from controller.runner.local import MAX_BRIEF_OUTPUT_BYTES, LocalRunner, Result


def may_become(user: str) -> bool:
    try:
        return os.geteuid() in (0, pwd.getpwnam(user).pw_uid)
    except KeyError:
        return False


def run_as_account(user: str, argv: Sequence[str], environment: Mapping[str, str], timeout_s: float) -> Result:
    if not may_become(user):
        raise GridnapError(f"only root and {user} can run a command as {user}")
    account = pwd.getpwnam(user)
    become = ["setpriv", f"--reuid={account.pw_uid}", f"--regid={account.pw_gid}", "--init-groups"]
    clean = ["env", "-i", "-C", "/", *(f"{name}={value}" for name, value in environment.items())]
    words = [*(become if os.geteuid() != account.pw_uid else ()), *clean, *argv]
    return LocalRunner(max_output_bytes=MAX_BRIEF_OUTPUT_BYTES).run(words, timeout_s)
