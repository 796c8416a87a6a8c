"""The shapes of the API's answers about submitted work."""

from controller.dispatch.core.descriptions import SWEEP_STATES
from controller.dispatch.core.records import CommandState
from controller.dispatch.core.spec import Status
from controller.webstatus.schemas import (
    COUNT,
    FLAG,
    NUMBER,
    TEXT,
    WITHHELD,
    Schema,
    by_name,
    each,
    listed,
    maybe,
    record,
    ref,
    said,
)

_COUNTS = record(**each(COUNT, " ".join(CommandState)))
_JOB = each(said(maybe(TEXT), "Of a live command."), "cluster job")
_NODE = {
    **each(COUNT, "id total"),
    **each(TEXT, "name type reason"),
    "status": {**TEXT, "enum": list(map(str, Status))},
    "completion": NUMBER,
    "counts": _COUNTS,
    "tags": by_name(TEXT),
    **_JOB,
}
_GRAPH = {
    **_NODE,
    **each(TEXT, "kind user"),
    "pools": listed(TEXT),
    "outcome": said(maybe(TEXT), "Null until nothing more can run; then succeeded, failed, canceled or stuck."),
    "combinations": maybe(record(**dict.fromkeys(SWEEP_STATES.values(), COUNT))),
    **each(COUNT, "share_slots pilots"),
    "submitted_epoch_s": NUMBER,
    **each(maybe(NUMBER), "ended_epoch_s priority_until_epoch_s deadline_epoch_s window_epoch_s window_saving_share"),
    "window_note": maybe(TEXT),
    "archived": FLAG,
}
_NEXT = said(maybe(TEXT), "The next page, relative to this one.")

WORK_SCHEMAS: dict[str, Schema] = {
    "Graph": record(**_GRAPH),
    "Submitted": record(**_GRAPH, nodes=said(COUNT, "They have this id and the following ones."), resumed=FLAG),
    "Command": record(
        **each(TEXT, "id name reason"),
        state={**TEXT, "enum": list(map(str, CommandState))},
        completion=NUMBER,
        **each(COUNT, "failures kills logs"),
        **each(maybe(TEXT), "combination_state host"),
        exit_status=maybe(COUNT),
        seconds=maybe(NUMBER),
        **_JOB,
    ),
    "Graphs": record(
        items=listed(ref("Graph")),
        total=COUNT,
        next=_NEXT,
        withheld=WITHHELD,
        users=listed(record(user=TEXT, graphs=COUNT, counts=_COUNTS)),
        pools=listed(
            record(
                **each(TEXT, "name cluster"), **each(maybe(TEXT), "queue problem"), **each(COUNT, "slots slots_given")
            )
        ),
        licences=listed(record(name=TEXT, **each(COUNT, "count held"), used_elsewhere=maybe(COUNT))),
        priorities=listed(record(**each(TEXT, "subject given_by"), until_epoch_s=NUMBER)),
    ),
    "Part": record(
        graph=ref("Graph"),
        node=record(**_NODE),
        path=listed(record(id=COUNT, name=TEXT)),
        nodes=said(listed(record(**_NODE, depth=COUNT)), "Of a group, depth first."),
        commands=said(listed(ref("Command")), "Of a task, or of a group if a state is asked for."),
        total=COUNT,
        next=_NEXT,
    ),
    "Log": record(**each(TEXT, "id state cluster text path"), **each(COUNT, "next_offset size_bytes")),
    "Steered": record(commands=said(COUNT, "How many it has reached."), graph=ref("Graph")),
    "Priority": record(subject=TEXT, until_epoch_s=maybe(NUMBER)),
}
