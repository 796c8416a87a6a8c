"""Parses Slurm's text output, which has kept its form from 21.08 on while the JSON changed with each release."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from controller.gridengine.durations import duration_s
from controller.gridengine.parsing import epoch_s, understanding, whole_number
from controller.gridengine.slurm.records import JobRow, ListedNode, host_list, planned_hosts, present, state_set

JOB_FIELDS = (
    *("ArrayJobID", "ArrayTaskID", "State", "Partition", "NodeList", "SchedNodes", "StartTime", "SubmitTime"),
    *("UserName", "Dependency", "Requeue", "BatchFlag", "NumCPUs", "TimeLimit", "Reason", "Name"),
)
# Short enough to type, for `inspect`
SAVED_JOB_FIELDS = (
    "JobID",
    "State",
    "Partition",
    "NumNodes",
    "NumCPUs",
    "NodeList",
    "SchedNodes",
    "StartTime",
    "Reason",
)
_FREE_TEXT = "Reason|Comment|Extra|InstanceId|InstanceType|ReservationName|TLSCertLastRenewal|Topology"


def objects(text: str, first_key: str) -> Iterator[dict[str, str]]:
    """Of `scontrol show`. An admin's text comes last, and may hold anything."""
    for block in re.split(rf"^(?={first_key}=)", text, flags=re.MULTILINE)[1:]:
        fixed, *free = re.split(rf"\s({_FREE_TEXT})=", block)
        pairs = [
            *re.findall(r"(?:^|\s)([\w/]+)=(\S*)", fixed),
            *zip(free[::2], map(str.strip, free[1::2]), strict=True),
        ]
        yield dict(reversed(pairs))


def parse_nodes(text: str) -> list[ListedNode]:
    with understanding("the output of scontrol show nodes"):
        nodes = [_node(shown) for shown in objects(text, "NodeName")]
        # A line break in a comment can make a second one, which could hide the first's job.
        if twice := [name for name, count in Counter(node.name for node in set(nodes)).items() if count > 1]:
            raise ValueError(f"it tells two different things of {min(twice)}")
        return nodes


def _node(shown: Mapping[str, str]) -> ListedNode:
    def count(key: str) -> int:
        return whole_number(shown[key], f"{key} of {shown['NodeName']}")

    load = shown.get("CPULoad", "")
    return ListedNode(
        name=shown["NodeName"],
        states=state_set(*shown["State"].split("+")),
        cpus=count("CPUEfctv" if "CPUEfctv" in shown else "CPUTot"),
        cpus_used=count("CPUAlloc"),
        reason=" ".join(re.sub(r"\[[^\[\]@]*@[^\[\]]*\]", " ", shown.get("Reason", "")).split()),
        comment=present(shown.get("Comment")),
        memory_mb=count("RealMemory") if "RealMemory" in shown else 0,
        memory_used_mb=count("AllocMem") if "AllocMem" in shown else 0,
        address=present(shown.get("NodeAddr")),
        host_name=present(shown.get("NodeHostName")),
        port=count("Port") if "Port" in shown else None,
        load=float(load) if re.fullmatch(r"\d{1,9}\.\d+", load) else None,
        partitions=tuple(filter(None, present(shown.get("Partitions")).split(","))),
    )


def parse_node_table(text: str) -> list[ListedNode]:
    """Of `sinfo -N -O NodeList:|,Partition:|,StateComplete:|,CPUsState:|,Reason:`."""
    nodes = []
    with understanding("the output of sinfo"):
        for name, _, states, cpus, reason in (line.split("|", 4) for line in text.splitlines() if line.strip()):
            used, _, _, total = (whole_number(part, f"a CPU count of {name}") for part in cpus.split("/"))
            nodes.append(ListedNode(name.strip(), state_set(*states.split("+")), total, used, present(reason)))
    return nodes


def job_format(separator: str) -> str:
    return ",".join(f"{field}:{separator}" for field in JOB_FIELDS)


def parse_jobs(text: str, separator: str) -> list[JobRow]:
    """The separator ends every field. A job's name may hold bars and line ends, so users must not know it."""
    *values, rest = text.split(separator)
    with understanding("the output of squeue"):
        if rest.strip() or len(values) % len(JOB_FIELDS):
            raise ValueError("it is cut short, or has other fields than we asked for")
        return [_row(JOB_FIELDS, values[at : at + len(JOB_FIELDS)]) for at in range(0, len(values), len(JOB_FIELDS))]


def parse_saved_jobs(text: str) -> list[JobRow]:
    lines = (line.split("|", len(SAVED_JOB_FIELDS) - 1) for line in text.splitlines() if line.strip())
    with understanding("the output of squeue"):
        return [_row(SAVED_JOB_FIELDS, values) for values in lines]


def _row(fields: Sequence[str], values: Sequence[str]) -> JobRow:
    if len(values) != len(fields):
        raise ValueError(f"{'|'.join(values)[:60]!r} has {len(values)} of the {len(fields)} fields")
    row = dict(zip(fields, map(present, values), strict=True))
    return JobRow(
        id=str(int(re.split(r"[_+]", row.get("ArrayJobID") or row["JobID"])[0])),
        states=state_set(row["State"]),
        partition=row["Partition"],
        nodes=host_list(row["NodeList"]),
        planned_nodes=planned_hosts(row["SchedNodes"]),
        start_epoch_s=epoch_s(row["StartTime"]),
        reason=row["Reason"],
        name=row.get("Name", ""),
        user=row.get("UserName", ""),
        tasks=row.get("ArrayTaskID", ""),
        submitted_epoch_s=epoch_s(row.get("SubmitTime", "")),
        dependency=row.get("Dependency", ""),
        may_requeue=row.get("Requeue") == "1" and row.get("BatchFlag", "0") != "0",
        cpus=_cpus(row["NumCPUs"]),
        limit_s=duration_s(row.get("TimeLimit", "")) or None,
    )


def _cpus(text: str) -> int:
    """1536 may be shown as 1.50K. An odd count must not cost the whole reading."""
    found = re.match(r"(\d{1,10}(?:\.\d+)?)(K?)", text)
    return max(1, round(float(found[1]) * (1024 if found[2] else 1))) if found else 1
