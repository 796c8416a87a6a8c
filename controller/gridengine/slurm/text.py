"""Parses Slurm's text output, which has kept its form from 21.08 on while the JSON changed with each release."""

import re
from collections.abc import Iterator, Sequence

from controller.gridengine.durations import duration_s
from controller.gridengine.listings import understanding
from controller.gridengine.slurm.records import JobRow, ListedNode, host_list, present, state_set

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
        return [
            ListedNode(
                name=node["NodeName"],
                states=state_set(*node["State"].split("+")),
                cpus=int(node.get("CPUEfctv") or node["CPUTot"]),
                cpus_used=int(node["CPUAlloc"]),
                reason=re.sub(r"\s*\[[^\[\]]*@[^\[\]]*\]\s*", " ", node.get("Reason", "")).strip(),
                comment=present(node.get("Comment")),
                memory_mb=int(node.get("RealMemory") or 0),
                address=present(node.get("NodeAddr")),
                host_name=present(node.get("NodeHostName")),
                port=int(node["Port"]) if "Port" in node else None,
                load=float(node["CPULoad"]) if present(node.get("CPULoad")) else None,
                partitions=tuple(filter(None, present(node.get("Partitions")).split(","))),
            )
            for node in objects(text, "NodeName")
        ]


def parse_node_table(text: str) -> list[ListedNode]:
    """Of `sinfo -N -O NodeList:|,Partition:|,StateComplete:|,CPUsState:|,Reason:`."""
    nodes = []
    with understanding("the output of sinfo"):
        for name, _, states, cpus, reason in (line.split("|", 4) for line in text.splitlines() if line.strip()):
            used, _, _, total = map(int, cpus.split("/"))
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
    row = dict(zip(fields, map(present, values), strict=True))
    return JobRow(
        id=str(int(re.split(r"[_+]", row.get("ArrayJobID") or row["JobID"])[0])),
        states=state_set(row["State"]),
        partition=row["Partition"],
        nodes=host_list(row["NodeList"]),
        planned_nodes=host_list(row["SchedNodes"]),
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
    found = re.match(r"(\d+(?:\.\d+)?)(K?)", text)
    return max(1, round(float(found[1]) * (1024 if found[2] else 1))) if found else 1


def epoch_s(text: str) -> float | None:
    return float(text) if text.isdecimal() else None
