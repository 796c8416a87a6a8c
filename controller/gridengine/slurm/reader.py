"""Reads Slurm's nodes, whatever an admin has written into their comments and features."""

from controller import names
from controller.errors import GridnapError, NoAnswerError
from controller.gridengine.slurm import text
from controller.gridengine.slurm.commands import Commands
from controller.gridengine.slurm.records import ListedNode
from controller.gridengine.unreadable import Skipped

MAX_NODES_ASKED_AGAIN = 50


def read_nodes(commands: Commands, skipped: Skipped) -> list[ListedNode]:
    """A line break in such a text can look like the start of a record. Asked for alone, a node has only one."""
    doubted = Skipped()
    nodes = text.parse_nodes(commands.show("nodes"), doubted)
    for count, record in enumerate(doubted.records):
        if count >= MAX_NODES_ASKED_AGAIN or not names.is_host_name(record.node):
            skipped.add(record)
            continue
        try:
            nodes.append(text.parse_node(commands.show("node", record.node), record.node))
        except NoAnswerError:
            raise
        except GridnapError as error:
            if f"Node {record.node} not found" not in str(error):  # then it was only someone's text
                skipped.add(record)
    skipped.require_some(nodes)
    return nodes
