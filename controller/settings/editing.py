"""Changes the admin's settings file, and keeps all else in it: comments, order, spelling and line ends."""

import codecs
import functools
import itertools
import operator
import os
import re
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import tomlkit
from tomlkit.exceptions import TOMLKitError

from controller.errors import GridnapError
from controller.settings.file import MAX_SETTINGS_BYTES, key_at, read_toml
from controller.settings.loading import load_settings
from controller.settings.statements import Place, dotted, inline, lines_of, split
from controller.text import decode, parse_toml, read_saved, with_plain_line_ends


class SettingsFile:
    """Each change is made to the text and to `document`, and `text` raises unless the two still agree."""

    def __init__(self, path: Path) -> None:
        self.path, self.settings, self.document = path, load_settings(path), read_toml(path)
        self._original = self._saved = self._read()
        self.old_text = decode(self._original)
        self._statements = list(split(self.old_text))
        self._line_end = next(iter(re.findall(r"\r\n|\r|\n", self.old_text)), "\n")

    def _read(self) -> bytes:
        try:
            return read_saved(self.path, MAX_SETTINGS_BYTES, may_be_pipe=False)
        except OSError as error:
            raise GridnapError(f"{self.path}: cannot read the settings: {error.strerror}") from None

    def at(self, place: Place) -> Any:
        return _at(self.document, place)

    def set(self, place: Place, value: Any) -> None:
        """Of a key that the file has."""
        self.at(place[:-1])[place[-1]] = value
        self._change_value(place, lambda parent, key: parent.__setitem__(key, inline(value)))

    def append(self, place: Place, text: str) -> None:
        self.at(place).append(text)
        self._change_value(place, lambda parent, key: parent[key].append(text))

    def add_keys(self, place: Place, entries: dict[str, Any]) -> None:
        """To a table that the file has, in the way that it is written there."""
        self.at(place).update(entries)
        if not self._change_value(place, lambda parent, key: parent[key].update(entries)):
            last = self._last_within(place)
            table = self._statements[last].table
            self._insert_after(last, list(lines_of(entries, place[len(table) :])))

    def add_table(self, place: Place, table: dict[str, Any]) -> None:
        """To the end of a list of tables, for which the file may have a single one."""
        is_single = isinstance(old := self.at(place), dict)
        tables = self.at(place[:-1])[place[-1]] = [old, table] if is_single else [*old, table]

        def append(parent: Any, key: str | int) -> None:
            if is_single:
                parent[key] = inline(tables)
            else:
                parent[key].append(inline(table))

        if self._change_value(place, append):
            return
        for heading in (one for one in self._statements if one.is_heading and one.table == place):
            heading.text = re.sub(r"\[(.*?)\]", r"[[\1]]", heading.text, count=1)
        last = end = self._last_within(place)
        # Comments that follow with no gap may be settings that wait to be used, unless they lead into a heading.
        while (rest := self._statements[end + 1 : end + 2]) and rest[0].text.lstrip().startswith("#"):
            end += 1
        self._insert_after(last if rest and rest[0].is_heading else end, ["", f"[[{dotted(place)}]]", *lines_of(table)])

    def _change_value(self, place: Place, change: Callable[[Any, Any], None]) -> bool:
        """False unless one `key = value` holds all of that place."""
        holder = next((one for one in self._statements if one.key and one.place == place[: len(one.place)]), None)
        if holder:
            try:
                parsed = tomlkit.parse(with_plain_line_ends(holder.text.removeprefix(holder.indent)))
                change(_at(parsed, place[len(holder.table) : -1]), place[-1])
            except TOMLKitError as error:
                raise GridnapError(f"{self.path}: cannot change {key_at(place)}: {error}") from None
            holder.text = holder.indent + parsed.as_string().replace("\n", self._line_end)
        return bool(holder)

    def _last_within(self, place: Place) -> int:
        return max(index for index, one in enumerate(self._statements) if one.is_within(place))

    def _insert_after(self, index: int, lines: list[str]) -> None:
        above, indent = self._statements[index].text, self._statements[index].indent
        text = above.rstrip("\r\n") + "".join(self._line_end + (line and indent + line) for line in lines)
        self._statements[index].text = text + above[len(above.rstrip("\r\n")) :]
        self._statements = list(split(self.text))

    @property
    def text(self) -> str:
        text = "".join(statement.text for statement in self._statements)
        try:
            if parse_toml(text) == self.document:
                return text
        except ValueError:
            pass
        raise GridnapError(f"{self.path}: cannot add to its tables as they are written; give each a [[heading]]")

    def save(self, *, keeps_copy: bool = False) -> Path | None:
        """Returns where the old file was kept."""
        mark = codecs.BOM_UTF8 * self._original.startswith(codecs.BOM_UTF8)
        return self._write(mark + self.text.encode(), keeps_copy=keeps_copy)

    def restore(self) -> None:
        self._write(self._original)

    def require_writable(self) -> None:
        target = Path(os.path.realpath(self.path))
        if closed := [path for path in (target, target.parent) if not os.access(path, os.W_OK)]:
            raise GridnapError(f"{self.path} is unchanged, since this user cannot write {closed[0]}")

    def _write(self, content: bytes, *, keeps_copy: bool = False) -> Path | None:
        """Whole or not at all. A link stays a link, and the file keeps its owner, mode and access list."""
        self.require_writable()
        if self._read() != self._saved:
            raise GridnapError(f"{self.path} was changed by someone else meanwhile; run the command again")
        target = Path(os.path.realpath(self.path))
        try:
            with tempfile.TemporaryDirectory(dir=target.parent, prefix=".edit-") as folder:
                with (new := Path(folder, target.name)).open("wb") as file:
                    os.chown(new, target.stat().st_uid, target.stat().st_gid)
                    shutil.copystat(target, new)
                    file.write(content)
                    file.flush()
                    os.fsync(file.fileno())
                backup = back_up(target) if keeps_copy else None
                new.replace(target)
        except OSError as error:
            cause = "only its owner and root can replace it" if isinstance(error, PermissionError) else error.strerror
            raise GridnapError(f"{self.path} is unchanged: {cause}") from None
        self._saved = content
        return backup


def back_up(old: Path) -> Path:
    suffixes = itertools.chain([".bak"], (f".bak{number}" for number in itertools.count(2)))
    backup = next(path for suffix in suffixes if not os.path.lexists(path := old.with_name(old.name + suffix)))
    backup.hardlink_to(old)
    return backup


def _at(document: Any, place: Place) -> Any:
    return functools.reduce(operator.getitem, place, document)
