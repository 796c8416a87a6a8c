"""Tells which jobs have changed, without asking qmaster: it writes each change to its spool before it answers.

Only the names and times of the files are read.
"""

import math
import re
import time

from controller.errors import GridnapError
from controller.gridengine.sge.commands import COMMON_FOLDER, Commands

SLOW_LOOK_S = 2.0  # as on NFS; a wake would wait for it
PAUSE_PER_SLOW_S = 100
# Only on the master, since NFS shows old times elsewhere. A file of the last seconds gets a second line, so that it
# counts as changed again once that line has gone: file times are coarse, and version 9 answers from a copy that lags.
# It is one line, for a login shell that is csh.
_LIST_FILES = f"""
cd "{COMMON_FOLDER}" && read -r master <act_qmaster && here=$(uname -n) || exit;
while read -r key value; do
    case $key in
        spooling_method) method=$value ;;
        spooling_params) places=$value ;;
        qmaster_spool_dir) own=$value ;;
    esac;
done <bootstrap;
[ "${{master%%.*}}" = "${{here%%.*}}" ] || grep -qx sge_qmaster "/proc/$(cat "$own/qmaster.pid")/comm" || exit;
case $method in
    classic) set -- "${{places##*;}}/jobs/" -ignore_readdir_race -type f ;;
    berkeleydb) set -- "${{places%%;*}}/" -ignore_readdir_race -name 'log.*' ;;
    *) exit 1 ;;
esac;
exec find "$@" -printf '%P %C@\\n' -newerct '3 seconds ago' -printf '%P recent\\n'
""".replace("\n", " ")
_JOB_FILE = re.compile(rb"(\d\d)/(\d{4})/\.?(\d{4})\b")  # a job's number, in three parts


class Spool:
    def __init__(self, commands: Commands) -> None:
        self._commands = commands
        self._files: set[bytes] = set()
        self._paused_until = -math.inf

    def changed_jobs(self) -> set[str] | None:
        """Since the call before. None if any job may have changed, as whenever Berkeley DB has logged something."""
        earlier, self._files = self._files, self._list_files()
        changed = [_JOB_FILE.match(line) for line in earlier ^ self._files] if earlier and self._files else [None]
        return {str(int(b"".join(found.groups()))) for found in changed if found} if all(changed) else None

    def _list_files(self) -> set[bytes]:
        if (began_at := time.monotonic()) < self._paused_until:
            return set()
        try:
            result = self._commands.shell(_LIST_FILES)
        except GridnapError:
            return set()
        finally:
            if (took_s := time.monotonic() - began_at) > SLOW_LOOK_S:
                self._paused_until = began_at + PAUSE_PER_SLOW_S * took_s
        return set(result.stdout.splitlines() if result.status == 0 else ())
