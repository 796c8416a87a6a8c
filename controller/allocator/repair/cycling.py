"""The power cycle of a hung node, once it is closed: look again, cut the power, see it off, and ask for a wake."""

from controller.allocator.cluster import Cluster
from controller.allocator.node import Node
from controller.model.actions import HARD_OFF, Login, Power, SwitchOff
from controller.model.snapshot import EngineNode

OFF_TIMEOUT_S = 60.0
LOOK_TIMEOUT_S = 300.0


def cycle(cluster: Cluster, node: Node, view: EngineNode) -> None:
    if node.record.cycling == "off":
        _await_off(cluster, node)
        return
    attempt, probe_result = node.attempt, node.attempt.probe_result
    is_hung = (
        probe_result
        and not probe_result.answers
        and probe_result.login is Login.SILENT
        and probe_result.power is Power.ON
    )
    is_called_off = view.has_jobs or view.open_queues or cluster.record.pause or cluster.outside_brake
    is_a_persons = node.record.maintenance or (node.is_disabled and not view.suspected)
    if (
        is_called_off
        or is_a_persons
        or (probe_result and not is_hung)
        or cluster.now - attempt.began_at > LOOK_TIMEOUT_S
    ):
        node.record.cycling = ""
    elif probe_result is None:
        cluster.probe(node, 1.0, power=True, login=True)
    elif view.is_settled and cluster.current_view(node, since=attempt.sighted_at):
        node.record.cycling, attempt.probe_result, attempt.probed_at = "off", None, None
        cluster.log(node.name, "switch-off", f"by {HARD_OFF}")
        cluster.do(node, SwitchOff(cluster=cluster.name, node=node.name, method=HARD_OFF))


def _await_off(cluster: Cluster, node: Node) -> None:
    """After a restart the command is not sent again: the node is either off or left alone."""
    attempt, record = node.attempt, node.record
    attempt.give_up_at = attempt.give_up_at or cluster.now + OFF_TIMEOUT_S
    if (result := attempt.take_result()) and result.error:
        cluster.log(node.name, "repair-error", result.error)
    if attempt.power is Power.OFF:
        record.cycling, record.power_on_due = "", True
    elif attempt.answers or cluster.now > attempt.give_up_at:
        record.cycling = ""
    else:
        cluster.probe(node, 1.0, power=True)
