"""The rights that gridnap needs in Grid Engine, and the engine settings that work against it."""

from controller import names
from controller.gridengine.sge.commands import Commands
from controller.gridengine.sge.qconf import assignments
from controller.gridengine.sge.qstat import SWITCH
from controller.gridengine.sge.state import ClusterState, stray_closes
from controller.model.findings import Finding


def check_engine(commands: Commands, state: ClusterState) -> list[Finding]:
    return [*_check_rights(commands, state), *_check_switch(state), *_check_packing(state), *_check_reservations(state)]


def _check_rights(commands: Commands, state: ClusterState) -> list[Finding]:
    user, group, host = commands.shell("id -un; id -gn; uname -n").text.split()
    managers = commands.qconf("-sm").split()
    user_sets = (entry[1:] for entry in managers if entry.startswith("@"))
    findings = []
    if user not in managers and not any(state.config.in_user_set(name, user, group) for name in user_sets):
        problem = f"{user} is not a manager of Grid Engine, so it has no right to close hosts to jobs"
        findings.append(Finding(problem, f"qconf -am {user}"))
    if not any(names.same_host(host, admin) for admin in (*commands.qconf("-sh").split(), *state.config.masters)):
        findings.append(
            Finding(f"{host} is not an administrative host, so its changes are refused", f"qconf -ah {host}")
        )
    return findings


def _check_switch(state: ClusterState) -> list[Finding]:
    problem = f"every host is closed to jobs, as the global host's value of {SWITCH} is missing or used up"
    mend = "a running daemon restores it, and `gridnap release --purge` removes the need for it"
    return [Finding(problem, mend)] if state.has_false_alarm else stray_closes(state)


def _check_packing(state: ClusterState) -> list[Finding]:
    hosts = [state.host_of[node] for node in state.controlled if node in state.host_of]
    scheduler = state.config.scheduler
    method, formula = scheduler.get("queue_sort_method", ""), scheduler.get("load_formula", "")
    shared = [instance for host in hosts for instance in state.instances[host] if instance.slots > 1]
    numbers = {(i.queue, state.config.instance(i.queue, i.host).get("seq_no")) for i in shared}
    packs_by_number = method == "seqno" and len(numbers) == len(shared)
    packs_by_slots = formula.lstrip("$") == "slots" and all(
        "slots" in assignments(state.host_table(host).get("complex_values", "")) for host in hosts
    )
    if len(hosts) < 2 or not shared or packs_by_number or packs_by_slots:
        return []
    problem = (
        f"the scheduler spreads jobs over nodes instead of packing them (queue_sort_method {method}, "
        f"load_formula {formula}), so fewer nodes fall idle"
    )
    mend = (
        "in qconf -msconf write `queue_sort_method seqno`, and give each host a number of its own: "
        "qconf -mattr queue seq_no NUMBER QUEUE@HOST"
    )
    return [Finding(problem, mend, is_fault=False)]


def _check_reservations(state: ClusterState) -> list[Finding]:
    if state.config.scheduler.get("max_reservation", "0") == "0":
        return []
    findings = []
    if queues := sorted(name for name, table in state.config.queues.items() if table.get("calendar", "NONE") != "NONE"):
        problem = (
            f"the scheduler keeps out jobs that would run into the calendar's off-time of {', '.join(queues)}; "
            "gridnap does not foresee that, so such a job wakes nodes in vain before it backs off"
        )
        findings.append(Finding(problem, "have such jobs request a short enough h_rt", is_fault=False))
    return findings
