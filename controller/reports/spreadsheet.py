"""A report as one rectangular CSV table, in which `section` tells what each line is."""

import csv
import io
import unicodedata
from collections.abc import Iterator

from controller.reports import wording
from controller.reports.wording import Document
from controller.text import printable

COLUMNS = (
    *("section", "label", "nodes", "used_kwh", "saved_kwh", "always_on_kwh", "recovered_share", "measured_share"),
    *("currency", "used_money", "saved_money", "used_co2_kg", "saved_co2_kg"),
    *("unpriced_used_kwh", "unpriced_saved_kwh", "no_carbon_used_kwh", "no_carbon_saved_kwh"),
    *("pue", "facility_used_kwh", "facility_saved_kwh", "facility_used_money", "facility_saved_money"),
    *("facility_used_co2_kg", "facility_saved_co2_kg", "sleeps", "cycles_per_node_day", "uncovered_node_s"),
    *("jobs", "delayed_jobs", "mean_boot_delay_s", "p95_boot_delay_s", "longest_boot_delay_s", "note"),
)
_FORMULA_STARTS = ("=", "+", "-", "@")


def as_csv(report: Document) -> str:
    output = io.StringIO()
    writer = csv.writer(output)
    writer.writerow(COLUMNS)
    writer.writerows([_cell(line.get(column)) for column in COLUMNS] for line in _lines(report))
    return output.getvalue()


def _lines(report: Document) -> Iterator[Document]:
    units = {key: report[key] for key in ("currency", "pue")}
    yield from (row | units | {"section": report["by"]} for row in report["rows"])
    yield report | {"section": "total", "label": f"{report['start']}/{report['end']}", "note": report["cluster"]}
    yield from (user | {"section": "user", "label": user["user"]} for user in report["users"])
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
