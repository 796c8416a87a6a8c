"""A page is written text round one generated part."""

from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
BEGIN = "<!-- Generated from the code by `make manual`, down to the next such mark. -->"
END = "<!-- End of the generated part. -->"


def with_generated(path, blocks):
    above, _, rest = path.read_text(encoding="utf-8").partition(BEGIN)
    _, end, below = rest.partition(END)
    if not end:
        raise ValueError(f"{path} has lost the marks round its generated part")
    return "\n\n".join([above + BEGIN, *filter(None, blocks), END + below])


def table(headings, rows):
    def line(cells):
        return "|" + "|".join(" " + cell.replace("|", "\\|") + " " if cell else " " for cell in cells) + "|"

    return "\n".join([line(headings), "|" + "---|" * len(headings), *map(line, rows)]) if rows else ""
