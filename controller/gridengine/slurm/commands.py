"""Runs Slurm's client programs, whatever defaults the user's environment has for them."""

from collections.abc import Sequence
from typing import ClassVar

from controller import names
from controller.errors import GridnapError, NoAnswerError
from controller.gridengine.commands import EngineCommands
from controller.gridengine.slurm import output
from controller.gridengine.slurm.fields import is_multi_line
from controller.gridengine.slurm.node import ListedNode
from controller.gridengine.unreadable import Skipped

MAX_NODES_ASKED_AGAIN = 50
# SQUEUE_USERS or SQUEUE_STATES would hide jobs, and SLURM_CLUSTERS would send our orders to another cluster.
_WITH_CLEAN_ENVIRONMENT = (
    r"""unset SLURM_CLUSTERS SLURM_JSON SLURM_YAML $(env | sed -n -E 's/^(S(QUEUE|CONTROL)_[A-Z0-9_]*)=.*/\1/p'); """
    'exec "$@"'
)


class Commands(EngineCommands):
    forced_variables: ClassVar = {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}

    def words_for(self, program: str) -> Sequence[str]:
        return ["/bin/sh", "-c", _WITH_CLEAN_ENVIRONMENT, "sh", program, "--all", "--local"]

    def show(self, *what: str) -> str:
        # Only the line's end tells a comment or a partition's name from a field that a later release has added.
        style = [] if what[0] in ("nodes", "node", "partitions") else ["--oneliner"]
        shown = self.output("scontrol", *style, "show", *what).decode(errors="replace")
        # Cut within its record, IDLE+DRAIN would be IDLE, and an admin's reason could be one of Slurm's.
        if shown and not shown.endswith("\n\n" if not style and is_multi_line(shown) else "\n"):
            raise GridnapError(f"the output of scontrol show {what[0]} is cut short")
        if what == ("nodes",) and "NodeName=" not in shown:
            raise GridnapError(f"scontrol show nodes lists no node: {shown.strip()[:80] or 'it printed nothing'}")
        return shown

    def update(self, node: str, *settings: str) -> None:
        self.output("scontrol", "update", f"NodeName={node}", *settings)


def read_nodes(commands: Commands, skipped: Skipped) -> list[ListedNode]:
    """A line break in a comment can look like the start of a record. Asked for alone, a node has only one."""
    doubted = Skipped()
    nodes = output.parse_nodes(commands.show("nodes"), doubted)
    for count, record in enumerate(doubted.values()):
        if count >= MAX_NODES_ASKED_AGAIN or not names.is_host_name(record.node):
            skipped.add(record)
            continue
        try:
            nodes.append(output.parse_node(commands.show("node", record.node), record.node))
        except NoAnswerError:
            raise
        except GridnapError as error:
            if f"Node {record.node} not found" not in str(error):  # then it was only someone's text
                skipped.add(record)
    skipped.require_some(nodes)
    return nodes
