"""An admission rule that keeps new reservations off the sleepers that gridnap has closed.

OAR ignores available_upto for reservations. It heeds drain, but an admin's drain on top of ours would leave no trace.
"""

import re

from controller.errors import GridnapError
from controller.gridengine.oar.commands import Commands

_TITLE = "# gridnap: no new reservation on a sleeper that it has closed"
_RULE = f"""{_TITLE}
if ($reservationField ne "None") {{
    my $earlier = $jobproperties_applied_after_validation;
    $jobproperties_applied_after_validation = ($earlier eq "" ? "" : "($earlier) AND ")
        . "(state <> 'Absent' OR available_upto <> 1)";
}}
"""
# The program reads the file as oar. The priority puts the rule after those that overwrite the variable.
_ADD = """PATH=$PATH:/usr/sbin:/usr/local/sbin; file=$(mktemp) || exit; trap 'rm -f "$file"' EXIT
printf %s "$1" >"$file" && chmod 644 "$file" && oaradmissionrules --new --priority 1000 --from-file "$file"
"""


def add_rule(commands: Commands) -> None:
    if not _rule_ids(commands):
        result = commands.shell(_ADD, _RULE)
        if not _rule_ids(commands):
            raise GridnapError(f"oaradmissionrules has added no rule: {result.complaint}")


def remove_rule(commands: Commands) -> list[str]:
    ids = _rule_ids(commands)
    for rule_id in ids:
        commands.output("oaradmissionrules", "--delete", rule_id)
    return [f"the admission rule {rule_id}" for rule_id in ids]


def _rule_ids(commands: Commands) -> list[str]:
    listing = commands.output("oaradmissionrules", "--show-all").decode(errors="replace")
    return re.findall(rf"RULE #(\d+)\n{re.escape(_TITLE)}$", listing, re.MULTILINE)
