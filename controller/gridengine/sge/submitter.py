"""Submitted work in the words of qsub, qdel and qalter."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from controller.clock import format_duration
from controller.errors import GridnapError
from controller.gridengine.parsing import while_parsing
from controller.gridengine.sge import xml
from controller.gridengine.sge.commands import Commands
from controller.gridengine.sge.qconf import Table, assignments, parse_table, words
from controller.gridengine.sge.requests import Offers, gpu_request, own_requests
from controller.gridengine.sge.state import ClusterState
from controller.gridengine.sge.time_limits import time_limits
from controller.gridengine.submitter import (
    PriorityChange,
    Question,
    Queue,
    Submitter,
    dry_run,
    gpus_in_words,
    no_such_queue,
    within_limit,
)
from controller.model.jobs import Job
from controller.model.launching import Shape
from controller.model.snapshot import Snapshot
from controller.runner.local import Result
from controller.settings.pools import PoolSettings

TOP_PRIORITY = 1024
MANY_TICKETS = 10_000_000
MAX_HOST_EXPRESSION = 2000  # characters; Grid Engine evaluates none beyond 2048
_QALTER_FLAGS = {"JB_priority": "-p", "JB_override_tickets": "-ot"}
_MEMORY_CONSUMABLES = ("mem_free", "m_mem_free", "virtual_free", "h_vmem")
_LIMITS_FOR_EACH_SLOT = frozenset(f"{kind}_{what}" for kind in "hs" for what in ("vmem", "data", "rss"))
_LASTING_REFUSAL = r"(?i).*(project.*does not exist|no access to project|unknown project|non requestable).*"
_PASSING_STATES = frozenset("uaA")
# These come last, to beat a site's defaults. A binary is not read for directives, and needs no shell of the queue's.
_FIXED = ("-terse", "-w", "n", "-now", "n", "-r", "n", "-wd", "/", "-o", "/dev/null", "-e", "/dev/null")
_AS_BINARY = ("-b", "y", "-shell", "no", "/bin/sh")


class SgeSubmitter(Submitter):
    submit_program = "qsub"
    last_words = ("-N", "{name}", *_FIXED, *_AS_BINARY)
    job_id_line = r"(\d+)(?:\.\d+-\d+:\d+)?"
    cancel_program = "qdel"
    harmless_cancel_line = "does not exist|has deleted job|for deletion|in deletion"
    job_variable_pattern = "SGE_.*|JOB_(ID|NAME|SCRIPT)|N(SLOTS|HOSTS|QUEUES)|PE_HOSTFILE"
    plainly_named_variables = (
        *("ARC", "ENVIRONMENT", "PE", "QUEUE", "REQNAME", "REQUEST", "RESTARTED", "TMP"),
        *("SGE_ROOT", "SGE_CELL", "SGE_QMASTER_PORT", "SGE_EXECD_PORT"),
    )
    _commands: Commands
    _time_limits = staticmethod(time_limits)

    def _read_queue(self, snapshot: Snapshot, name: str | None) -> Queue:
        state = ClusterState.of(snapshot)
        if name and name not in state.config.queues:
            raise no_such_queue(name, list(state.config.queues))
        slots: dict[str, int] = {}
        usable: dict[str, int] = {}
        for instance in state.listing.queues:
            if name in (None, instance.queue) and instance.slots:
                node = snapshot.nodes[state.node_of[instance.host]]
                slots[node.name] = min(node.slots, slots.get(node.name, 0) + instance.slots)
                if node.slots and _PASSING_STATES.issuperset(instance.state):
                    usable[node.name] = min(node.slots, usable.get(node.name, 0) + instance.slots)
        return Queue(name, slots, usable)

    def _options(self, snapshot: Snapshot, pool: PoolSettings, shape: Shape, queue: Queue) -> list[str]:
        state = ClusterState.of(snapshot)
        parallel, slots_per_node = _parallel(state, pool, shape, queue)
        resources = dict(_requests(state, pool, shape, queue, slots_per_node).values())
        if walltime_s := shape.walltime_s or pool.walltime_s:
            resources["h_rt"] = str(math.ceil(walltime_s))
        allowed, barred = ([state.host_of[node] for node in part] for part in queue.split_by_only_on(shape))
        if barred:
            expression = min(_any_of(allowed), f"!({_any_of(barred)})", key=len)
            expression = f"({expression})&({resources['hostname']})" if "hostname" in resources else expression
            resources["hostname"] = within_limit(expression, MAX_HOST_EXPRESSION)
        return [
            "-hard",
            *(["-q", queue.name] if queue.name else []),
            *parallel,
            *(["-P", shape.project] if shape.project else []),
            *(word for name, value in resources.items() for word in ("-l", f"{name}={value}")),
            *(pool.options or ()),
            *shape.words,
        ]

    def _offers(self, snapshot: Snapshot, pool: PoolSettings, shape: Shape, queue: Queue) -> dict[str, dict[str, int]]:
        state, options = ClusterState.of(snapshot), [*(pool.options or ()), *shape.words]
        asks_more = shape.memory_mb or shape.gpus or shape.resources or shape.project or shape.walltime_s
        if "-q" in options or not (asks_more or state.config.forced):  # each -q adds queues
            return {}
        slots_per_node = _parallel(state, pool, shape, queue)[1]
        requests, offers = _requests(state, pool, shape, queue, slots_per_node), Offers(state, queue, slots_per_node)
        found = {said: offers.of_resource(*request) for said, request in requests.items()}
        if shape.walltime_s and "h_rt" in state.config.complexes:
            said = f"an h_rt that allows {format_duration(shape.walltime_s)}"
            found[said] = offers.of_resource("h_rt", str(math.ceil(shape.walltime_s)))
        if shape.project:
            found[f"access for project {shape.project}"] = offers.of_project(shape.project)
        if state.config.forced:
            found["its forced complexes"] = offers.without_forced([*dict(requests.values()), *options])
        return found

    def questions(self, snapshot: Snapshot, pool: PoolSettings, shape: Shape) -> Iterator[Question]:
        if shape.project or shape.resources:
            options = self._request(snapshot, pool, shape).options
            yield dry_run(["qsub", *options, "-w", "v", "-b", "y", "/bin/true"], _LASTING_REFUSAL)

    def _job_name(self, name: str) -> str:
        return f"_{name}" if name[0].isdigit() else name

    def script_word(self, path: str) -> str:
        return path

    def priorities(self, jobs: Sequence[Job]) -> Mapping[str, str]:
        if not (waiting := [job.id for job in jobs if job.waiting_tasks]):
            return {}
        # As Debian ships it, the scheduler gives -p no weight.
        with while_parsing("the output of qconf -ssconf"):
            weight = float(parse_table(self._commands.qconf("-ssconf"))["weight_priority"])
        field, top = ("JB_priority", TOP_PRIORITY) if weight else ("JB_override_tickets", MANY_TICKETS)
        current = self._current_priorities(field)
        return {job: str(PriorityChange(field, current[job], top)) for job in waiting if current.get(job, top) < top}

    def _current_priorities(self, field: str) -> Mapping[str, int]:
        root = xml.parse(self._commands.output("qstat", "-xml", "-pri", "-ext", "-u", "*", "-s", "a"), "job_info")
        with while_parsing("the output of qstat -pri"):
            return {xml.text(job, "JB_job_number"): int(xml.text(job, field)) for job in root.iter("job_list")}

    def _set_priority(self, field: str, job_ids: Sequence[str], value: int) -> Result:
        return self._commands.run("qalter", _QALTER_FLAGS[field], str(value), ",".join(job_ids))


def _queue_tables(state: ClusterState, queue: Queue) -> Iterator[Table]:
    return (table for name, table in state.config.queues.items() if queue.name in (None, name))


def _parallel(state: ClusterState, pool: PoolSettings, shape: Shape, queue: Queue) -> tuple[list[str], int]:
    """The words, and the fewest slots that they give on a node."""
    # A range of slots would multiply the GPUs that are counted for each.
    is_spread, most = shape.nodes > 1, max(shape.cores, 0 if shape.gpus else shape.most_cores)
    if not is_spread and most == 1:
        return [], 1
    setting = "multi_node_environment" if is_spread else "parallel_environment"
    chosen = pool.multi_node_environment if is_spread else pool.parallel_environment
    wanted_rule, pes = str(shape.cores) if is_spread else "$pe_slots", state.config.pes
    # Also those that only some hosts offer, as in `NONE,[@big=smp]`.
    lists = (re.sub(r"\[[^=\]]*=|\]", " ", table.get("pe_list", "")) for table in _queue_tables(state, queue))
    offered = {name for written in lists for name in words(written) if name in pes}
    where = f"queue {queue.name}" if queue.name else "any queue"
    if chosen and chosen not in offered:
        raise GridnapError(f"the pool's {setting}, {chosen}, is not in the pe_list of {where}")
    suitable = sorted(name for name in offered if pes[name].get("allocation_rule") == wanted_rule)
    chosen = chosen or min(suitable, key=lambda name: bool(words(pes[name].get("user_lists", ""))), default=None)
    if not chosen and shape.slots == 1:
        return [], 1
    if not chosen:
        raise GridnapError(
            f"it needs a parallel environment, and none in the pe_list of {where} has the allocation_rule "
            f"{wanted_rule}; add one, or set the pool's {setting}"
        )
    rule = pes[chosen].get("allocation_rule", "")
    if rule.isdecimal() and int(rule) >= shape.cores:
        return ["-pe", chosen, str(int(rule) * shape.nodes)], int(rule)
    if rule.isdecimal() or (is_spread and rule == "$pe_slots"):
        raise GridnapError(
            f"the allocation_rule of {chosen} is {rule}, and it needs {wanted_rule}; change the pool's {setting}"
        )
    size = str(shape.slots) if is_spread or most == shape.cores else f"{shape.cores}-{most}"
    return ["-pe", chosen, size], shape.cores


def _requests(
    state: ClusterState, pool: PoolSettings, shape: Shape, queue: Queue, slots_per_node: int
) -> dict[str, tuple[str, str]]:
    """For each request in words, its complex and its value."""
    found = {}
    if shape.memory_mb and (name := pool.memory_resource or _usual_memory_resource(state, queue)):
        found[f"{shape.memory_mb} MB of {name}"] = name, _memory(state, name, shape.memory_mb, slots_per_node)
    if shape.gpus:
        found[gpus_in_words(shape)] = gpu_request(state, shape, slots_per_node)
    for name, value in own_requests(state, shape):
        if name in dict(found.values()):
            raise GridnapError(f"it asks for {name} twice; leave that resource out")
        found[f"{name}={value}"] = name, value
    return found


def _memory(state: ClusterState, name: str, memory_mb: int, slots_per_node: int) -> str:
    if not (complex_ := state.config.complexes.get(name)):
        raise GridnapError(f"the pool's memory_resource, {name}, is not among the full names in `qconf -sc`")
    is_per_slot = complex_.consumable == "YES" or (complex_.consumable == "NO" and name in _LIMITS_FOR_EACH_SLOT)
    return f"{math.ceil(memory_mb / slots_per_node) if is_per_slot else memory_mb}M"


def _usual_memory_resource(state: ClusterState, queue: Queue) -> str:
    """What the site counts memory by. Failing that, a node's size, which stays known while it sleeps."""
    hosts = [state.host_of[node] for node in queue.slots]
    on_hosts = {state.host_table(host).get("complex_values", "") for host in hosts}
    in_queues = " ".join(table.get("complex_values", "") for table in _queue_tables(state, queue))
    for name in _MEMORY_CONSUMABLES:
        is_consumable = name in state.config.complexes and state.config.complexes[name].consumable != "NO"
        if is_consumable and (re.search(rf"\b{name}=", in_queues) or any(name in assignments(t) for t in on_hosts)):
            return name
    return "mem_total" if any("mem_total" in state.report(host).loads for host in hosts) else ""


def _any_of(hosts: Sequence[str]) -> str:
    """Hosts that differ only in their last digit share a pattern, such as node1[0-9]."""
    digits = defaultdict(list)
    for host in sorted(hosts):
        found = re.fullmatch(r"([^.]*)(\d)([^.\d]*(?:\..*)?)", host)
        digits[(found[1], found[3]) if found else (host, "")].append(found[2] if found else "")
    patterns = []
    for (start, end), own in digits.items():
        if "" in own:
            patterns.append(start)
        if run := "".join(own):
            is_span = len(run) > 3 and run in "0123456789"
            digit = run if len(run) == 1 else f"[{run[0]}-{run[-1]}]" if is_span else f"[{run}]"
            patterns.append(start + digit + end)
    return "|".join(patterns)
