"""The shape of each answer of the API, as JSON Schema."""

from controller.dispatch.core.descriptions import SWEEP_STATES
from controller.dispatch.core.records import CommandState
from controller.dispatch.core.spec import Status
from controller.ledger.history import CURVES
from controller.model.api import Document
from controller.model.history import BASES, NodeState
from controller.reports.figures import AT_THE_FACILITY

Schema = Document
TEXT, NUMBER, COUNT, FLAG = ({"type": kind} for kind in ("string", "number", "integer", "boolean"))


def ref(name: str) -> Schema:
    return {"$ref": f"#/components/schemas/{name}"}


def record(**fields: Schema) -> Schema:
    return {"type": "object", "properties": fields, "required": list(fields)}


def listed(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def by_name(value: Schema) -> Schema:
    return {"type": "object", "additionalProperties": value}


def maybe(schema: Schema) -> Schema:
    return {"anyOf": [schema, {"type": "null"}]}


def each(schema: Schema, names: str) -> dict[str, Schema]:
    return dict.fromkeys(names.split(), schema)


def said(schema: Schema, description: str) -> Schema:
    return {**schema, "description": description}


def _page(item: str, **more: Schema) -> Schema:
    return record(items=listed(ref(item)), next=_NEXT, **more)


_NEXT = said(maybe(TEXT), "The next page, relative to this one.")
_WITHHELD = said(listed(TEXT), "A sentence for each cluster whose engine hides something from this caller.")
_STATE = {"type": "string", "enum": [state.value for state in NodeState]}
_CURVE = said(listed(maybe(NUMBER)), "The mean of each step of `time_s`; null where nothing was recorded.")
_SENSORS = listed(record(sensor=TEXT, values=_CURVE))
_SLOTS_AND_MACHINES = {
    **each(COUNT, "machines_on machines_asleep slots_used slots_wasted slots_asleep"),
    **each(said(COUNT, "Neither on nor asleep, as far as gridnap knows."), "machines_other slots_other"),
}
_TOTALS = {
    **each(NUMBER, "watts always_on_watts measured_watts"),
    **_SLOTS_AND_MACHINES,
    **each(COUNT, "waiting_jobs jobs_waiting_for_boots"),
}
_SUMMARY = {
    "version": TEXT,
    "epoch_s": said(NUMBER, "The time of the last cycle."),
    **each(FLAG, "dry_run simulated"),
    "warnings": listed(TEXT),
    "withheld": _WITHHELD,
    "limits": listed(record(name=TEXT, **each(maybe(NUMBER), "allowed_watts watts"), tripped=maybe(TEXT))),
    "clusters": listed(ref("Cluster")),
}
_FIGURES = {
    **each(COUNT, "nodes sleeps"),
    **each(NUMBER, "used_kwh saved_kwh always_on_kwh measured_kwh idle_kwh watched_node_s uncovered_node_s"),
    **each(maybe(NUMBER), "used_money saved_money unpriced_used_kwh unpriced_saved_kwh"),
    **each(maybe(NUMBER), "used_co2_kg saved_co2_kg no_carbon_used_kwh no_carbon_saved_kwh"),
    **{f"facility_{name}": maybe(NUMBER) for name in AT_THE_FACILITY},
    **each(maybe(NUMBER), "recovered_share measured_share cycles_per_node_day"),
    **each(maybe(COUNT), "jobs delayed_jobs"),
    **each(maybe(NUMBER), "mean_boot_delay_s p95_boot_delay_s longest_boot_delay_s"),
}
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
    **each(FLAG, "deadline_missed archived"),
}


SCHEMAS: dict[str, Schema] = {
    "Error": record(error=TEXT),
    "Session": record(
        token=maybe(record(**each(TEXT, "name owner role"))), **each(FLAG, "may_read may_control takes_work")
    ),
    "Cluster": record(
        **each(TEXT, "name engine policy"),
        **each(maybe(TEXT), "pause paused_by reading_error"),
        placement=said(maybe(TEXT), "How the engine places jobs, where its settings tell: spread or packed."),
        blindness=said(maybe(TEXT), "Why there is no fresh reading of the engine."),
        **each(maybe(NUMBER), "delay_budget_s mean_boot_delay_s reading_age_s"),
        **_TOTALS,
        **each(NUMBER, "saved_watts longest_wait_for_boots_s"),
        **each(said(NUMBER, "Since the daemon started."), "used_kwh saved_kwh measured_kwh"),
        saved_kwh_by_baseline=record(**each(NUMBER, " ".join(BASES))),
        states=by_name(COUNT),
        closed_for_packing=said(COUNT, "Running nodes that are closed to new jobs so that they can sleep."),
        pools=listed(record(name=TEXT, status=TEXT, tasks=by_name(COUNT))),
    ),
    "Node": record(
        **each(TEXT, "name cluster group reason condition"),
        state=_STATE,
        **each(COUNT, "slots slots_used"),
        watts=NUMBER,
        learned_watts=by_name(NUMBER),
        **each(maybe(NUMBER), "max_celsius min_rpm boot_s engine_boot_epoch_s"),
        **each(maybe(TEXT), "watts_source meter_problem order maintenance lent_to"),
        **each(FLAG, "ours proven closed_for_packing taken_out"),
    ),
    "Job": record(
        **each(TEXT, "id cluster name user pool state reason"),
        **each(COUNT, "slots waiting_tasks"),
        submitted_epoch_s=maybe(NUMBER),
    ),
    "Event": record(id=COUNT, time_s=NUMBER, **each(TEXT, "cluster node action reason"), is_trouble=FLAG),
    "Status": record(**_SUMMARY, nodes=listed(ref("Node")), jobs=listed(ref("Job")), unlisted_nodes=listed(TEXT)),
    "Overview": record(
        **_SUMMARY,
        age_s=said(NUMBER, "How long ago this answer was made."),
        today=said(TEXT, "The date in the time zone of the reports, such as 2026-03-01."),
        stopped=said(maybe(TEXT), "Why the daemon has stopped deciding."),
        totals=record(**_TOTALS),
    ),
    "Savings": record(
        epoch_s=NUMBER,
        currency=TEXT,
        **each(maybe(NUMBER), "price_per_kwh co2_grams_per_kwh"),
        **each(ref("Report"), "today last_30_days all_time"),
    ),
    "Map": record(
        clusters=listed(record(name=TEXT, groups=listed(record(name=TEXT, nodes=listed(TEXT), states=listed(_STATE)))))
    ),
    "Nodes": _page("Node", total=COUNT),
    "Jobs": _page("Job", total=COUNT),
    "Events": _page("Event"),
    "Series": record(step_s=COUNT, time_s=listed(NUMBER), **each(_CURVE, " ".join(CURVES))),
    "NodeHistory": record(
        **each(NUMBER, "start_s end_s"),
        step_s=COUNT,
        time_s=listed(NUMBER),
        watts=_CURVE,
        timeline=listed(record(state=_STATE, **each(NUMBER, "start_s end_s"), unconfirmed=FLAG)),
        is_cut=said(FLAG, "The range holds more than can be listed, so its oldest part is left out."),
        boots=listed(record(**each(NUMBER, "start_s seconds"), then=_STATE)),
        sensors=record(**each(_SENSORS, "watts celsius rpm")),
    ),
    "Reply": record(accepted=listed(TEXT), refused=said(by_name(TEXT), "Why, for each node.")),
    "Report": record(
        **each(NUMBER, "start_epoch_s end_epoch_s measured_saved_kwh unconfirmed_saved_kwh"),
        **each(TEXT, "start end currency"),
        **each(maybe(TEXT), "timezone cluster by"),
        **each(listed(TEXT), "clusters method caveats"),
        **each(FLAG, "simulated uses_default_watts"),
        **each(said(FLAG, "The settings name one, whether or not it can be read."), "has_price has_carbon"),
        pue=maybe(NUMBER),
        **_FIGURES,
        **each(by_name(NUMBER), "used_kwh_by_source saved_kwh_by_baseline"),
        states=listed(record(state=_STATE, **each(NUMBER, "node_s used_kwh saved_kwh measured_kwh"))),
        users=listed(record(user=TEXT, **each(COUNT, "jobs delayed_jobs"), longest_boot_delay_s=NUMBER)),
        failed_job_count=COUNT,
        failed_jobs=said(
            listed(record(**each(TEXT, "cluster id user failure reason time"), **each(NUMBER, "epoch_s boot_delay_s"))),
            "The latest jobs that failed since a sleeper was not up in time.",
        ),
        rows=listed(record(label=TEXT, **_FIGURES)),
        trend=listed(record(label=TEXT, **each(NUMBER, "used_kwh saved_kwh"))),
        dry_run=said(maybe(ref("DryRun")), "What a dry run would have saved; no part of the other figures."),
    ),
    "DryRun": record(
        **each(maybe(NUMBER), "saved_kwh used_kwh always_on_kwh saved_money saved_co2_kg mean_boot_delay_s watched_s"),
        **each(maybe(COUNT), "jobs sleeps"),
        method=listed(TEXT),
    ),
    "Graph": record(**_GRAPH),
    "Submitted": record(
        **_GRAPH,
        nodes=said(COUNT, "They have this id and the following ones."),
        resumed=said(FLAG, "It is a sweep that was there already."),
        queued=said(COUNT, "The commands that this submission has added to the work."),
        note=TEXT,
    ),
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
    "Graphs": _page(
        "Graph",
        total=COUNT,
        withheld=_WITHHELD,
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
    "Steered": record(commands=said(COUNT, "How many it has reached."), note=TEXT, graph=ref("Graph")),
    "Priority": record(subject=TEXT, until_epoch_s=maybe(NUMBER)),
}
