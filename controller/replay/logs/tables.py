"""Splits the lines of a table whose header names its columns."""

import csv
import re
from typing import NamedTuple


class Header(NamedTuple):
    names: list[str]  # in lower case
    separator: str

    def split(self, line: str) -> list[str]:
        # Neither sacct nor psql quotes between bars, so there a quote is only a character, unless every field has them.
        if '"' not in line or (self.separator == "|" and not line[0] == line[-1] == '"'):
            return line.split(self.separator)
        try:
            return next(csv.reader([line], delimiter=self.separator, skipinitialspace=True))
        except csv.Error:
            return []


def header_with(line: str, *one_of: str) -> Header | None:
    """The line as a header, if it has one of these columns."""
    lower = line.lower()
    if not any(name in lower for name in one_of) or not (separator := re.search(r"[|\t,;]", line)):
        return None
    names = [name.strip() for name in Header([], separator[0]).split(lower)]
    is_header = not set(names).isdisjoint(one_of) and not any(name[:1].isdigit() for name in names)
    return Header(names, separator[0]) if is_header else None
