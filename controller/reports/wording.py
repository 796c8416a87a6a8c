"""A report's labels, roundings, method and caveats, which all formats share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from controller.clock import format_duration
from controller.model.api import Document
from controller.model.provenance import provenance
from controller.tariffs.rates import Rates

FAILED_JOBS_TITLE = "Jobs that failed for a sleeping node"
DRY_RUN_TITLE = "Dry run: what would have been saved"
DRY_RUN_WARNING = (
    "This is a replay of the jobs that a dry run saw. None of it happened, and no other figure includes it."
)
GAPS = {"money": "unpriced", "co2_kg": "no_carbon"}  # the fields with the energy that each leaves out
LEAST_UNCOVERED_S = 18  # what still rounds to a hundredth of an hour


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]


def amount(value: float) -> str:
    return f"{value:z,.{_decimals(value)}f}"


def _decimals(largest: float) -> int:
    return 0 if abs(largest) >= 1000 else 1 if abs(largest) >= 10 else 3


def money(value: float) -> str:
    return f"{value:z,.2f}"


def partial_mark(row: Document, key: str) -> str:
    """For money or CO2 that leaves some of its energy out."""
    gap = next((gap for unit, gap in GAPS.items() if key.endswith(unit)), None)
    return "*" if gap and (row[f"{gap}_used_kwh"] or row[f"{gap}_saved_kwh"]) else ""


def share(value: float | None) -> str:
    return "-" if value is None else f"{value:z.1%}"


def delay(seconds: float) -> str:
    return f"{seconds:.1f}s" if seconds < 60 else format_duration(seconds)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def period(report: Document) -> str:
    start, end = (report[key][:16].replace("T", " ") for key in ("start", "end"))
    return f"From {start} to {end}"


def _hours(seconds: float) -> str:
    return f"{seconds / 3600:,.2f}"


def _alike(rows: Sequence[Document], key: str) -> Callable[[float], str]:
    """One number of decimals for a whole column."""
    decimals = _decimals(max((abs(row[key] or 0) for row in rows), default=0))
    return lambda value: f"{value:z,.{decimals}f}"


def _table(rows: Sequence[Document], columns: Sequence[tuple[str, str, Callable[[Any], str] | None]]) -> Table:
    """Without the columns that no row has a figure for."""
    shown = [
        (title, key, how or _alike(rows, key)) for title, key, how in columns if any(r[key] is not None for r in rows)
    ]
    cells = [
        ["-" if row[key] is None else how(row[key]) + partial_mark(row, key) for _, key, how in shown] for row in rows
    ]
    return Table([title for title, _, _ in shown], cells)


def totals(report: Document) -> Table:
    measures = [("Energy, kWh", "kwh", amount), (f"Money, {report['currency']}", "money", money)]
    measures.append(("CO2, kg", "co2_kg", amount))
    rows = []
    for prefix in ("", "facility_"):
        for title, unit, how in measures:
            used, saved = report[f"{prefix}used_{unit}"], report[f"{prefix}saved_{unit}"]
            if used is not None:
                label = f"{title}, with PUE {report['pue']:g}" if prefix else title
                rows.append([label, *(how(own) + partial_mark(report, unit) for own in (used, used + saved, saved))])
            elif not prefix and partial_mark(report, unit):
                rows.append([title, *["unknown"] * 3])
    return Table(["", "Used", "Always on", "Saved"], rows)


def facts(report: Document) -> Iterator[tuple[str, str]]:
    saved_share = report["saved_kwh"] / report["always_on_kwh"] if report["always_on_kwh"] else None
    yield "Saved of always-on", share(saved_share)
    yield "Idle energy recovered", share(report["recovered_share"])
    yield "Energy used", f"{amount(report['used_kwh'])} kWh ({provenance(report['measured_kwh'], report['used_kwh'])})"
    cycles = report["cycles_per_node_day"]
    yield "Power cycles", f"{report['sleeps']:,}" + (f" ({cycles:.2f} a node and day)" if cycles else "")
    yield "Jobs that gridnap delayed", f"{report['delayed_jobs']:,} of {report['jobs']:,}"
    mean, p95, longest = (delay(report[f"{key}_boot_delay_s"]) for key in ("mean", "p95", "longest"))
    yield "Boot delay", f"mean {mean}, 95th percentile {p95}, longest {longest}"
    yield "Time not covered", f"{_hours(report['uncovered_node_s'])} node-hours"


def rows(report: Document) -> Table:
    """The last is the total."""
    currency = report["currency"]
    return _table(
        [*report["rows"], report | {"label": "Total"}],
        [
            (report["by"].capitalize(), "label", str),
            ("Used kWh", "used_kwh", None),
            ("Saved kWh", "saved_kwh", None),
            ("Idle recovered", "recovered_share", share),
            (f"Used {currency}", "used_money", money),
            (f"Saved {currency}", "saved_money", money),
            ("Saved kg CO2", "saved_co2_kg", None),
            ("Cycles", "sleeps", "{:,}".format),
            *([] if report["by"] in ("group", "node") else [("Mean delay", "mean_boot_delay_s", delay)]),
            ("Hours uncovered", "uncovered_node_s", _hours),
        ],
    )


def states(report: Document) -> Table:
    listed = [row | {"origin": provenance(row["measured_kwh"], row["used_kwh"])} for row in report["states"]]
    energy = ("Used kWh", "used_kwh", None), ("Saved kWh", "saved_kwh", None)
    return _table(
        listed, [("State", "state", str), ("Node-hours", "node_s", _hours), *energy, ("Use is", "origin", str)]
    )


def users(report: Document) -> Table:
    """Only those who waited."""
    counts = ("Jobs", "jobs", "{:,}".format), ("Waited", "delayed_jobs", "{:,}".format)
    waited = [user for user in report["users"] if user["delayed_jobs"]]
    return _table(waited, [("User", "user", str), *counts, ("Worst delay", "longest_boot_delay_s", delay)])


def failed_jobs(report: Document) -> Iterator[str]:
    for job in report["failed_jobs"]:
        name = f"{job['cluster']}:{job['id']}" if len(report["clusters"]) > 1 else job["id"]
        when = job["time"][:16].replace("T", " ")
        yield f"{when}, job {name} of {job['user']}: {job['reason']}. It waited {delay(job['boot_delay_s'])}."


def dry_run(report: Document) -> Iterator[tuple[str, str]]:
    replay = report["dry_run"]
    if replay["saved_kwh"] is None:  # its method says why
        return
    yield "Would have saved", f"{amount(replay['saved_kwh'])} kWh of {amount(replay['always_on_kwh'])} kWh"
    if replay["saved_money"] is not None:
        yield "In money", f"{money(replay['saved_money'])} {report['currency']}"
    if replay["saved_co2_kg"] is not None:
        yield "In CO2", f"{amount(replay['saved_co2_kg'])} kg"
    yield "Power cycles", f"{replay['sleeps']:,}"
    yield "Mean boot delay", delay(replay["mean_boot_delay_s"])
    yield "Replayed", f"{count(replay['jobs'], 'job')} in {format_duration(replay['watched_s'])}"


def method(report: Document, rates: Rates) -> Iterator[str]:
    by_source = dict(report["used_kwh_by_source"])
    if measured_kwh := by_source.pop("measured"):
        yield f"{amount(measured_kwh)} kWh of the use is measured."
    if estimates := _parts(by_source, "from"):
        what = "The rest" if measured_kwh else "Energy"
        yield f"{what} is estimated, as the time in each state times its watts: {estimates}."
        yield "A busy node's estimate lies between its idle and its busy watts, by the share of its slots in use."
    if savings := _parts(report["saved_kwh_by_baseline"], "against"):
        yield f"The saving rests on an estimate of the same nodes left idle: {savings}."
    if measured_saved_kwh := report["measured_saved_kwh"]:
        yield f"For {amount(measured_saved_kwh)} kWh of it, what they drew instead was measured."
    yield "Only sleeps that gridnap caused count as savings, net of their halts and boots. Each is one power cycle."
    yield "Idle energy is what the nodes would have drawn, always on, while they had no work."
    if rates.price:
        yield f"Money is the energy of each moment times the price of that moment: {rates.price.method}."
    if rates.carbon:
        yield f"CO2 is the energy of each moment times the carbon figure of that moment: {rates.carbon.method}."
    if report["pue"]:
        yield (
            f"The facility's figures are the nodes' times a PUE of {report['pue']:g}, which supposes that cooling "
            "falls in step with the load. All other figures are the nodes' alone."
        )
    yield (
        "Boot delay is how long a job waited for a node that gridnap had put to sleep or closed, also while gridnap "
        "was stopped. Its mean and 95th percentile are over all jobs."
    )
    zone = report["timezone"] or "the host's time zone"
    yield f"Times are in {zone}. The period includes its start but not its end."


def _parts(kwh_by_basis: Mapping[str, float], link: str) -> str:
    return ", ".join(f"{amount(kwh)} kWh {link} {basis} watts" for basis, kwh in kwh_by_basis.items() if kwh)


def caveats(report: Document, rates: Rates, *, is_unfinished: bool) -> Iterator[str]:
    if report["simulated"]:
        yield "This cluster is simulated."
    if not report["states"]:
        yield "The ledger has no record of any node in this period."
    if failed := report["failed_job_count"]:
        cut = f" The report names the last {len(report['failed_jobs'])}." * (failed > len(report["failed_jobs"]))
        yield f"{count(failed, 'job')} failed since a node that gridnap had put to sleep was not up in time.{cut}"
    if is_unfinished:
        yield "The period is not over yet; the figures go up to now."
    if report["uses_default_watts"]:
        yield "Some watts are mere defaults, not figures for these machines. Set `watts` for each group of nodes."
    if kwh := report["unconfirmed_saved_kwh"]:
        yield f"{amount(kwh)} kWh of the saving is unconfirmed: the nodes were silent, with no power reading."
    if (uncovered_s := report["uncovered_node_s"]) >= LEAST_UNCOVERED_S:
        share = uncovered_s / (uncovered_s + report["watched_node_s"])
        part = f"{share:.1%}" if share >= 0.001 else "under 0.1%"
        yield (
            f"{uncovered_s / 3600:,.2f} node-hours ({part}) were not watched: gridnap was not running, or did not "
            "know the nodes' state. No saving is claimed for them."
        )
    for unit, rate, figure in ("money", "price", "money"), ("co2_kg", "carbon figure", "CO2"):
        used_kwh, saved_kwh = report[f"{GAPS[unit]}_used_kwh"], report[f"{GAPS[unit]}_saved_kwh"]
        if used_kwh or saved_kwh:
            effect = "is unknown" if report[f"used_{unit}"] is None else "leaves them out. A * marks such a figure"
            yield (
                f"No {rate} covers {amount(used_kwh)} kWh of the use and {amount(saved_kwh)} kWh of the saving, "
                f"so the {figure} {effect}."
            )
    yield from rates.problems
