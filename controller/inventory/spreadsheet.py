"""A table of nodes as a spreadsheet saves it, with any separator, and anything above the headings."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto

from controller.errors import UsageError
from controller.inventory.records import Inventory
from controller.names import is_host_name, same_host
from controller.text import LineError, csv_rows

MAX_LINES_ABOVE_HEADER = 50
MAX_LINES_OF_HEADER = 20  # a heading may be wrapped inside its quotes
_LONGEST_HEAD_LINE = 2500  # so that all of them together are within what csv takes for one cell
_SEPARATORS = ",;\t| "
_NO_VALUE = {"", "-", "--", "\N{EN DASH}", "\N{EM DASH}", "?", "n/a", "#n/a", "na", "nan", "none", "null", "tbd", "\\n"}
_BMC = "(bmc|ipmi|ilo|ilom|idrac|drac|imm|xcc|cimc|irmc|oob)"
_ADDRESS = "(ip|ipv4|host|name|dns|fqdn|addr|address|adresse)*"


class Column(Enum):
    PASSWORD = auto()
    OTHER_MAC = auto()
    MAC = auto()
    BMC = auto()
    PERHAPS_BMC = auto()
    BROADCAST = auto()
    NAME = auto()
    OTHER = auto()


# The first that fits a heading, once that is cut down to letters and digits.
_HEADINGS = {
    Column.PASSWORD: ".*(passw|passphrase|pass$|passe$|pwd|pw$|secret|token|kennwort|community|credential).*",
    Column.OTHER_MAC: rf"(?=.*({_BMC}|mgmt|mgt|management|infiniband|^ib|ib\d*$|switch)).*(mac(?!hin)|hwaddr).*",
    Column.MAC: ".*(mac(?!hin|os|ro)|hwaddr|(hardware|ethernet|physical)addr).*|ether",
    Column.BMC: rf"{_ADDRESS}({_BMC}\d?)+(lan|net|network)?{_ADDRESS}(static|dhcp)?",
    Column.PERHAPS_BMC: f"{_ADDRESS}(mgmt|mgt|management){_ADDRESS}|.*(bmc|ipmi|drac).*(ip|addr|host).*",
    Column.BROADCAST: f"{_ADDRESS}(broadcast|bcast){_ADDRESS}",
    Column.NAME: "(node|host|machine|server|computer|device)s?(name)?|name|nom|noeud|fqdn|dnsname",
}
_ADDRESS_COLUMNS = (Column.MAC, Column.BMC, Column.OTHER_MAC)


@dataclass(frozen=True, slots=True)
class Header:
    line: int
    separator: str
    headings: list[str]
    columns: list[Column]

    def pick(self, kind: Column, cells: list[str]) -> list[str]:
        return [cell for column, cell in zip(self.columns, cells, strict=False) if column is kind]

    def quoted(self, kind: Column) -> str:
        return " and ".join(map(repr, self.pick(kind, self.headings)))


def find_header(text: str) -> Header | None:
    lines = [line[:_LONGEST_HEAD_LINE] for line in text.split("\n", MAX_LINES_ABOVE_HEADER)[:MAX_LINES_ABOVE_HEADER]]
    found = [header for separator in _SEPARATORS for header in _likely_headers(lines, separator)]
    # A title such as "Nodes, MACs and BMCs" passes for headings too, but it has no addresses right below it.
    return next((header for header in found if _has_data_below(header, lines)), found[0] if found else None)


def _likely_headers(lines: list[str], separator: str) -> Iterator[Header]:
    for start in range(len(lines)):
        _, cells = next(csv_rows("\n".join(lines[start : start + MAX_LINES_OF_HEADER]) + "\n", separator, strict=False))
        headings = [" ".join(cell.split()) for cell in _cleaned(cells)]
        columns = [_column_of(heading) for heading in headings]
        if separator == " " and Column.OTHER in columns:  # the words of one heading would count as several
            continue
        if Column.NAME in columns and set(_ADDRESS_COLUMNS) & set(columns):
            yield Header(start + 1 + "".join(cells).count("\n"), separator, headings, columns)


def _column_of(heading: str) -> Column:
    plain = re.sub(r"[^a-z0-9]", "", unicodedata.normalize("NFKD", heading).lower())
    return next((kind for kind, pattern in _HEADINGS.items() if re.fullmatch(pattern, plain[:60])), Column.OTHER)


def _has_data_below(header: Header, lines: list[str]) -> bool:
    rows = (_cleaned(cells) for _, cells in csv_rows("\n".join(lines[header.line :]), header.separator, strict=False))
    row = next((row for row in rows if any(row) and not row[0].startswith("#")), [])
    is_another_header = Column.NAME in map(_column_of, row)
    return not is_another_header and any(
        re.search(r"\d", cell) for kind in _ADDRESS_COLUMNS for cell in header.pick(kind, row)
    )


def read(file: str, text: str, header: Header, inventory: Inventory) -> None:
    _review_columns(f"{file}, line {header.line}", header, inventory)
    try:
        for number, cells in csv_rows("\n".join(text.split("\n")[header.line :]), header.separator):
            _read_row(f"{file}, line {header.line + number}", header, _cleaned(cells), inventory)
    except LineError as error:
        raise UsageError(f"{file}, line {header.line + (error.line or 0)}: {error}") from None


def _cleaned(row: list[str]) -> list[str]:
    """Without what pasting brings along, and the ="..." or ' that keeps a spreadsheet from making a number."""
    cells = (re.sub("[\u200b-\u200f\ufeff]", "", unicodedata.normalize("NFKC", cell)).strip() for cell in row)
    return [re.sub(r'^="(.*)"$', r"\1", cell).strip("'") for cell in cells]


def _review_columns(place: str, header: Header, inventory: Inventory) -> None:
    if header.columns.count(Column.MAC) > 1:
        raise UsageError(
            f"{place}: the columns {header.quoted(Column.MAC)} could each be the MAC that wakes a node; "
            'keep "MAC" in the heading of that one only'
        )
    if header.columns.count(Column.BROADCAST) > 1:
        raise UsageError(f"{place}: the columns {header.quoted(Column.BROADCAST)} both give the broadcast; keep one")
    if ignored := header.quoted(Column.PASSWORD):
        mend = "put the BMCs' password in a file of its own, for --bmc-password-file"
        inventory.note(f"{place}: {ignored} is ignored, since the settings hold no secrets", mend)
    if ignored := header.quoted(Column.OTHER_MAC):
        mend = "" if Column.MAC in header.columns else 'add a column "MAC", for the node\'s own Ethernet card'
        inventory.note(f"{place}: {ignored} is ignored, since only the MAC of a node's Ethernet card wakes it", mend)
    if Column.BMC not in header.columns and (ignored := header.quoted(Column.PERHAPS_BMC)):
        mend = 'if it is the BMC\'s, head it "BMC"'
        inventory.note(f"{place}: {ignored} is ignored, since it may be the node's address or the BMC's", mend)


def _read_row(place: str, header: Header, row: list[str], inventory: Inventory) -> None:
    is_numbered = header.columns[0] is Column.OTHER and row and re.fullmatch(r"#\s*\d+", row[0])
    if not any(row) or (row[0].startswith("#") and not is_numbered) or row == header.headings:
        return
    cells = ["" if cell.lower() in _NO_VALUE else cell for cell in row]
    width = max(number for number, heading in enumerate(header.headings, start=1) if heading)
    # A cell too many or too few shifts the rest, and could put a password where it would be shown or written.
    is_short = 1 < len(cells) < width and Column.PASSWORD in header.columns
    if is_short or any(cells[len(header.headings) :]):
        problem = f"it has {len(cells)} cells under {width} headings; give each heading one cell"
        inventory.refuse(place, "", f"{problem}, and quote any that has {header.separator!r} in it")
        return
    names = [name for name in header.pick(Column.NAME, cells) if name]
    mac, broadcast = "".join(header.pick(Column.MAC, cells)), "".join(header.pick(Column.BROADCAST, cells))
    bmc = tuple(header.pick(Column.BMC, cells))
    if not (mac or any(bmc)) and (len(cells) == 1 or not any(map(is_host_name, names))):
        inventory.note(f"{place}: skipped, since it gives no MAC and no BMC")
    elif not names:
        inventory.refuse(place, "", f"{mac or max(bmc)} has no node; fill in {header.quoted(Column.NAME)}")
    elif all(same_host(name, names[0]) for name in names):
        inventory.add(place, max(names, key=len), mac, bmc, broadcast)
    else:
        problem = f"the columns {header.quoted(Column.NAME)} name different hosts, {' and '.join(names)}"
        inventory.refuse(place, "", f"{problem}; give the one that is not the node's name another heading")
