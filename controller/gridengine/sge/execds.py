"""Asks execds whether they live, and whether they can take a job yet."""

import re
import time

from controller.errors import GridnapError, NoAnswerError, NotYetError
from controller.gridengine.sge.commands import Commands

QPING_TIMEOUT_S = 4.0  # a hung execd would take 60 s to say nothing
USUAL_START_S = 3.0
LONGEST_START_S = 120.0  # while qmaster holds on to the connection from before the boot, a start takes a minute
_ASK_EVERY_S = 0.2
_NO_MAIN_LOOP = re.compile(r"^info:\s+OK\s*$", re.MULTILINE)  # later, its name comes before the OK
_RUN_TIME = re.compile(r"^run time \[s\]:\s+(\d{1,12})\s*$", re.MULTILINE)


class Execds:
    def __init__(self, commands: Commands) -> None:
        self._commands = commands
        self._starting_until_s: dict[str, float] = {}

    def answers(self, host: str) -> bool:
        arguments = "-info", host, self._commands.execd_port, "execd", "1"
        try:
            result = self._commands.run("qping", *arguments, timeout_s=QPING_TIMEOUT_S)
        except NoAnswerError:
            return False
        if result.status not in (0, 1):
            raise GridnapError(f"qping failed with {result.complaint}")
        if result.status == 1:
            return False
        if _NO_MAIN_LOOP.search(result.all_text) and (run_time := _RUN_TIME.search(result.all_text)):
            self._starting_until_s[host] = time.monotonic() + LONGEST_START_S - int(run_time[1])
        else:
            self._starting_until_s.pop(host, None)
        return True

    def await_start(self, host: str) -> None:
        """An execd answers before it has registered. A job sent to it then may be lost on the way, for 5 minutes."""
        give_up_s = time.monotonic() + USUAL_START_S
        while self._is_starting(host):
            if time.monotonic() > give_up_s:
                raise NotYetError("its execd has not registered with qmaster yet")
            self.answers(host)
            if self._is_starting(host):
                time.sleep(_ASK_EVERY_S)

    def _is_starting(self, host: str) -> bool:
        return time.monotonic() < self._starting_until_s.get(host, 0.0)
