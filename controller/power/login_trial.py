"""Whether a node lets us in, and if not, whether anything on it is alive."""

import re

from controller.errors import GridnapError, NoAnswerError
from controller.model.actions import Login
from controller.power.node_program import ask
from controller.runner.remote import Shell

TIMEOUT_S = 15.0
# Any other failure shows a living kernel, or lies with a jump host or with us.
_SILENCE = re.compile(r"^SSH to \S+ failed: .*(no answer in time$|No route to host|Host is down|timed out)")


def try_login(shell: Shell) -> tuple[Login, str]:
    try:
        ask(shell, "hello", timeout_s=TIMEOUT_S)
    except NoAnswerError as error:
        return Login.REFUSED, str(error)  # its sshd has let us in, so it may only be overloaded
    except GridnapError as error:
        return Login.SILENT if _SILENCE.search(str(error)) else Login.REFUSED, str(error)
    return Login.WORKS, ""
