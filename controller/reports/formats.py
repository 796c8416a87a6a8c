"""A report in each of its formats."""

import json

from controller.errors import UsageError
from controller.reports import chart, wording
from controller.reports.spreadsheet import as_csv
from controller.reports.text import as_text
from controller.reports.wording import Document
from controller.text import printable

MEDIA_TYPES = {"text": "text/plain", "csv": "text/csv", "html": "text/html", "json": "application/json"}


def render(document: Document, form: str) -> str:
    match form:
        case "text":
            return as_text(document)
        case "csv":
            return as_csv(document)
        case "html":
            return _as_html(document)
        case "json":
            return json.dumps(document, indent=1) + "\n"
    raise UsageError(f"format: {form[:40]!r} is not one of {', '.join(MEDIA_TYPES)}")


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
    return (
        page.render(report=report, words=wording, printable=printable, frame=chart, chart=chart.draw(report["trend"]))
        + "\n"
    )
