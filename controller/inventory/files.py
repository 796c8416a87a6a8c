"""Reads inventory files, and tells their formats apart by content."""

from collections.abc import Sequence
from pathlib import Path

from controller.errors import UsageError
from controller.inventory.formats import ethers, grid5000, spreadsheet
from controller.inventory.records import Inventory, UnknownFormatError
from controller.text import NotUtf8Error, decode, read_saved, with_plain_line_ends

MAX_FILE_BYTES = 256 << 20
MAX_TABLE_LINES = 500_000


def read_inventory(paths: Sequence[Path]) -> Inventory:
    inventory, problems = Inventory(), []
    for path in paths:
        known_before = len(inventory.records)
        try:
            (_read_folder if path.is_dir() else _read_file)(path, inventory)
            if len(inventory.records) == known_before:
                if path.is_dir():
                    raise UnknownFormatError(
                        "no file in it lists nodes; name the folder that holds the files themselves"
                    )
                inventory.note(f"{path}: it lists no node")
        except OSError as error:
            problems.append(f"{path}: cannot read the inventory: {error.strerror}")
        except UnknownFormatError as error:
            problems.append(f"{path}: {error}")
        except UsageError as error:
            problems.append(str(error))
    if problems:
        raise UsageError("\n".join(problems))
    return inventory


def _read_folder(folder: Path, inventory: Inventory) -> None:
    for path in sorted(folder.iterdir()):
        if path.is_file() and not path.name.startswith(".") and not path.name.endswith("~"):
            try:
                _read_file(path, inventory)
            except OSError as error:
                raise UsageError(f"{path}: cannot read the inventory: {error.strerror}") from None
            except UnknownFormatError as error:
                inventory.note(f"{path}: skipped: {error}")


def _read_file(path: Path, inventory: Inventory) -> None:
    try:
        text = with_plain_line_ends(decode(read_saved(path, MAX_FILE_BYTES)))
    except NotUtf8Error as error:
        raise UnknownFormatError(f"{error}; if it is a workbook, save it as CSV") from None
    if not text.strip():
        raise UnknownFormatError("it is empty")
    if grid5000.is_json(text):
        grid5000.read(str(path), text, inventory)
    elif text.count("\n") > MAX_TABLE_LINES:
        raise UnknownFormatError(f"it has over {MAX_TABLE_LINES:,} lines")
    elif not ethers.begins_with_entry(text) and (header := spreadsheet.find_header(text)):
        spreadsheet.read(str(path), text, header, inventory)
    elif ethers.has_entry(text):
        ethers.read(str(path), text, inventory)
    else:
        raise UnknownFormatError(
            "it is not Grid'5000 JSON, ethers lines, or a table with known headings; "
            'a table needs a line such as "name,mac,bmc" above its rows'
        )
