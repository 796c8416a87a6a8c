"""A report as text, CSV, HTML or JSON."""

import csv
import io
import json
import math
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from controller.errors import UsageError
from controller.model.api import Document
from controller.reports import wording
from controller.reports.wording import Table, amount
from controller.text import printable

MEDIA_TYPES = {"text": "text/plain", "csv": "text/csv", "html": "text/html", "json": "application/json"}
MAX_LABEL_WIDTH = 40  # one long range must not push every row's figures off the screen
CSV_COLUMNS = (
    *("section", "label", "nodes", "used_kwh", "saved_kwh", "always_on_kwh", "recovered_share", "measured_share"),
    *("currency", "used_money", "saved_money", "used_co2_kg", "saved_co2_kg"),
    *("unpriced_used_kwh", "unpriced_saved_kwh", "no_carbon_used_kwh", "no_carbon_saved_kwh"),
    *("pue", "facility_used_kwh", "facility_saved_kwh", "facility_used_money", "facility_saved_money"),
    *("facility_used_co2_kg", "facility_saved_co2_kg", "sleeps", "cycles_per_node_day", "uncovered_node_s"),
    *("jobs", "delayed_jobs", "mean_boot_delay_s", "p95_boot_delay_s", "longest_boot_delay_s", "note"),
)
_FORMULA_STARTS = ("=", "+", "-", "@")
LEFT, RIGHT, TOP, BOTTOM = 64, 752, 12, 212  # the chart's frame
MAX_CHART_LABELS = 7
MAX_BAR_WIDTH = 56


def render(document: Document, form: str) -> str:
    match form:
        case "text":
            return _as_text(document)
        case "csv":
            return _as_csv(document)
        case "html":
            return _as_html(document)
        case "json":
            return json.dumps(document, indent=1) + "\n"
    raise UsageError(f"format: {form[:40]!r} is not one of {', '.join(MEDIA_TYPES)}")


def _as_text(report: Document) -> str:
    return "".join(f"{printable(line)}\n" for line in _text_lines(report))


def _text_lines(report: Document) -> Iterator[str]:
    cluster = f" of {report['cluster']}" if report["cluster"] else ""
    yield f"{wording.period(report)}, {wording.count(report['nodes'], 'node')}{cluster}"
    yield from _section("Caveats", _listed(report["caveats"]))
    yield from _section("", _table(wording.totals(report)))
    yield from _section("", _pairs(wording.facts(report)))
    if report["by"]:
        yield from _section("", _table(wording.rows(report)))
    yield from _section("", _table(wording.states(report)))
    yield from _section("", _table(wording.users(report)))
    yield from _section(wording.FAILED_JOBS_TITLE, _listed(wording.failed_jobs(report)))
    yield from _section("Method", _listed(report["method"]))
    if report["dry_run"]:
        replay = [wording.DRY_RUN_WARNING, *_pairs(wording.dry_run(report)), *_listed(report["dry_run"]["method"])]
        yield from _section(wording.DRY_RUN_TITLE, replay)


def _section(title: str, lines: Iterable[str]) -> list[str]:
    listed = list(lines)
    return ["", *filter(None, [title.upper()]), *listed] if listed else []


def _listed(sentences: Iterable[str]) -> Iterator[str]:
    return (f"- {sentence}" for sentence in sentences)


def _pairs(pairs: Iterable[tuple[str, str]]) -> Iterator[str]:
    return (f"{label:<29}{value}" for label, value in pairs)


def _table(table: Table) -> Iterator[str]:
    if table.rows:
        lines = [[title.upper().replace("KWH", "kWh") for title in table.header], *table.rows]
        first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
        for label, *cells in lines:
            yield "  ".join([label.ljust(min(first, MAX_LABEL_WIDTH)), *map(str.rjust, cells, widths)])


def _as_csv(report: Document) -> str:
    """One rectangular table, in which `section` tells what each line is."""
    output = io.StringIO()
    writer = csv.writer(output)
    writer.writerow(CSV_COLUMNS)
    writer.writerows([_cell(line.get(column)) for column in CSV_COLUMNS] for line in _csv_lines(report))
    return output.getvalue()


def _csv_lines(report: Document) -> Iterator[Document]:
    units = {key: report[key] for key in ("currency", "pue")}
    yield from (row | units | {"section": report["by"]} for row in report["rows"])
    yield report | {"section": "total", "label": f"{report['start']}/{report['end']}", "note": report["cluster"]}
    yield from (user | {"section": "user", "label": user["user"]} for user in report["users"])
    for job, sentence in zip(report["failed_jobs"], wording.failed_jobs(report), strict=True):
        yield {"section": "failed_job", "label": job["id"], "note": sentence}
    yield from ({"section": "caveat", "note": sentence} for sentence in report["caveats"])
    yield from ({"section": "method", "note": sentence} for sentence in report["method"])
    if report["dry_run"]:
        # In words only, so that no sum of a column can take it for a real saving.
        figures = (f"{label}: {value}" for label, value in wording.dry_run(report))
        for sentence in (wording.DRY_RUN_WARNING, *figures, *report["dry_run"]["method"]):
            yield {"section": "dry_run", "note": sentence}


def _cell(value: object) -> object:
    if isinstance(value, float):
        return f"{value:z.6f}".rstrip("0").rstrip(".")
    if isinstance(value, str):
        # Where the list separator is a semicolon, a spreadsheet begins a new cell after each.
        return ";".join(map(_inert, printable(value).split(";")))
    return value


def _inert(text: str) -> str:
    return f"'{text}" if unicodedata.normalize("NFKC", text).lstrip(' "').startswith(_FORMULA_STARTS) else text


def _as_html(report: Document) -> str:
    import jinja2

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("controller.reports"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = templates.get_template("report.html")
    return page.render(report=report, words=wording, printable=printable, chart=_chart(report["trend"])) + "\n"


def _chart(trend: Sequence[Document]) -> Document | None:
    """The geometry of the bars: energy used, with what was saved on top."""
    highest_kwh = max((row["used_kwh"] + max(row["saved_kwh"], 0) for row in trend), default=0)
    if highest_kwh <= 0:
        return None
    magnitude = 10.0 ** math.floor(math.log10(highest_kwh / 5))
    step_kwh = next(magnitude * factor for factor in (1, 2, 5, 10, 20) if magnitude * factor * 5 >= highest_kwh)
    steps, pitch = math.ceil(highest_kwh / step_kwh), (RIGHT - LEFT) / len(trend)

    def y_of(kwh: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * kwh / (steps * step_kwh), 1)

    bars = [
        {
            "middle_x": round(LEFT + pitch * (place + 0.5), 1),
            "used_y": y_of(row["used_kwh"]),
            "always_on_y": y_of(row["used_kwh"] + max(row["saved_kwh"], 0)),
            "label": "" if place % math.ceil(len(trend) / MAX_CHART_LABELS) else row["label"],
            "title": f"{row['label']}: {amount(row['used_kwh'])} kWh used, {amount(row['saved_kwh'])} kWh saved",
        }
        for place, row in enumerate(trend)
    ]
    ticks = [(y_of(step * step_kwh), f"{step * step_kwh:,.10g}") for step in range(steps + 1)]
    bar_width = round(min(pitch * 0.72, MAX_BAR_WIDTH), 1)
    return {"bars": bars, "bar_width": bar_width, "ticks": ticks, "left": LEFT, "right": RIGHT, "bottom": BOTTOM}
