"""The site's own commands around a sleep. Each `before_sleep` is followed by an `after_wake`, even if none slept."""

from controller.allocator.cluster import Cluster
from controller.allocator.node import Node
from controller.model.actions import Hook, Outcome


def before_sleep(cluster: Cluster, node: Node) -> bool:
    """True if it is under way."""
    commands, record = node.group.commands, node.record
    if node.attempt.is_hooked or not (commands.before_sleep or commands.after_wake):
        return False
    node.attempt.is_hooked = record.owes_hook = True
    if commands.before_sleep:
        cluster.do(node, Hook(cluster=cluster.name, node=node.name, is_before_sleep=True))
    return bool(commands.before_sleep)


def after_wake(cluster: Cluster, node: Node) -> None:
    """The node is open by now, so no job waits for it."""
    if node.group.commands.after_wake:
        cluster.do(node, Hook(cluster=cluster.name, node=node.name, is_before_sleep=False))
    else:
        node.record.owes_hook = False


def note_after_wake(cluster: Cluster, node: Node, outcome: Outcome) -> None:
    node.record.owes_hook = False
    if outcome.error:
        cluster.log(node.name, "hook-error", outcome.error)
