"""Makes the scheduler try again to reserve nodes for `-R y` jobs.

Once Son of Grid Engine has failed to reserve for a job, it never tries again for any like job, until none is left.
`qalter -R y` therefore helps only a job that has no like. But the scheduler forgets all such failures when an access
list comes into use or goes out of use. A disabled quota that names one does that, and changes no job.
"""

from collections.abc import Sequence

from controller.errors import GridnapError
from controller.gridengine.sge.commands import Commands

QUOTA_SET = "gridnap_retry"
# qconf takes a quota only from a regular file. The first removal is for what a crash has left.
_ADD_AND_REMOVE_QUOTA = """
file=$(mktemp) || exit
"$1" -drqs "$2" >/dev/null 2>&1
printf '{\\nname %s\\nenabled FALSE\\nlimit users %s to slots=999999\\n}\\n' "$2" "$3" >"$file" &&
    "$1" -Arqs "$file" && "$1" -drqs "$2"
status=$?; rm -f "$file"; exit $status
"""


def retry_reservations(commands: Commands, access_lists: Sequence[str]) -> None:
    """Nothing else may use these lists."""
    if not access_lists:
        raise GridnapError("the access list of gridnap's claim is missing")
    users = ",".join(f"@{name}" for name in access_lists)
    result = commands.shell(_ADD_AND_REMOVE_QUOTA, commands.locate("qconf"), QUOTA_SET, users)
    if result.status != 0:
        raise GridnapError(f"qconf could not add and remove the quota {QUOTA_SET}: {result.complaint}")
