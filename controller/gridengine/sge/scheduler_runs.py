"""Asks for a scheduler run, so that a job does not wait for `schedule_interval` after its node has reopened."""

import logging
import threading

from controller.errors import GridnapError
from controller.gridengine.sge.commands import Commands

_CANNOT_TRIM = 3
# `qconf -tsm` makes the run append to a log. What it adds is cut off again, and what an admin had there stays.
_RUN_AND_TRIM = f"""
log=${{SGE_ROOT:-/var/lib/gridengine}}/${{SGE_CELL:-default}}/common/schedd_runlog
if [ -e "$log" ]; then size=$(wc -c <"$log") changed=$log; else size=0 changed=${{log%/*}}; fi
[ -w "$changed" ] || exit {_CANNOT_TRIM}
"$1" -tsm || exit
tries=100
until tail -c "+$((size + 1))" "$log" 2>/dev/null | tail -n 1 | grep -q STOP-SCHEDULER-RUN; do
    [ $((tries -= 1)) -gt 0 ] || exit {_CANNOT_TRIM}
    sleep 0.2
done
if [ "$changed" = "$log" ]; then truncate -s "$size" "$log"; else rm -f "$log"; fi
"""
# This starts a run too, and logs nothing. It is the second choice, as it would undo an edit saved in the same instant.
_SAVE_SETTINGS_UNCHANGED = """
file=$(mktemp) || exit
"$1" -ssconf >"$file" && "$1" -Msconf "$file"
status=$?; rm -f "$file"; exit $status
"""

log = logging.getLogger(__name__)


class SchedulerRuns:
    """One run serves all who have asked before it began."""

    def __init__(self, commands: Commands) -> None:
        self._commands = commands
        self._lock = threading.Lock()
        self._is_wanted = self._is_running = False
        self._can_trim = True

    def ask(self) -> None:
        """Returns at once."""
        with self._lock:
            self._is_wanted = True
            if not self._is_running:
                self._is_running = True
                threading.Thread(target=self._serve, name="scheduler runs", daemon=True).start()

    def _serve(self) -> None:
        while self._take_wish():
            try:
                self._run()
            except GridnapError as error:
                log.warning("jobs wait for the next scheduler run: %s", error)

    def _take_wish(self) -> bool:
        with self._lock:
            self._is_running, self._is_wanted = self._is_wanted, False
            return self._is_running

    def _run(self) -> None:
        qconf = self._commands.locate("qconf")
        if self._can_trim:
            result = self._commands.shell(_RUN_AND_TRIM, qconf)
            self._can_trim = result.status != _CANNOT_TRIM
        if not self._can_trim:
            result = self._commands.shell(_SAVE_SETTINGS_UNCHANGED, qconf)
        if result.status != 0:
            raise GridnapError(f"qconf failed with {result.complaint}")
