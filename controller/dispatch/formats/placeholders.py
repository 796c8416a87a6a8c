"""Puts a combination's values into a shell line, so that each stays text whatever quotes stand round it."""

import difflib
import re
import shlex
from collections.abc import Collection, Iterator, Mapping
from typing import Literal, NamedTuple

Quoting = Literal["none", "single", "double", "verbatim"]
_PLACEHOLDER = re.compile(r"(?<!\$)\{([A-Za-z_]\w*)\}")
_HARMLESS = re.compile(r"[\w@%+=:,./-]+", re.ASCII)
_HERE = re.compile(r"<<-?[ \t]*(['\"\\]?)([\w.-]+)['\"]?")
# In a line with these our reading of the quotes may be wrong, so odd values go by variable, which sh never runs.
_INTRICATE = re.compile(r"`|<<|\$[('\[]|\$\{\w*+[^}]|#")
_CLOSERS = {"'": "'", '"': '"', "`": "`", "$((": "))", "$(": ")", "(": ")", "((": ")", "#": "\n"}
_QUOTING: dict[str, Quoting] = {"'": "single", '"': "double", "$((": "double", "((": "double"}
_AWK_WORDS = ("print", "next", "exit", "getline")


class _Slot(NamedTuple):
    before: str
    name: str
    quoting: Quoting
    needs_fence: bool  # else the value would join a variable's name, or be taken for a file descriptor


def variable(name: str, prefix: str = "SWEEP") -> str:
    return f"{prefix}_{name.upper()}"


def words_in_braces(line: str) -> set[str]:
    return set(_PLACEHOLDER.findall(line))


class Template:
    def __init__(self, line: str, names: Collection[str], prefix: str = "SWEEP") -> None:
        self._prefix = prefix
        self._by_variable = bool(_INTRICATE.search(line))
        self._slots: list[_Slot] = []
        strangers: dict[str, Quoting] = {}
        at = 0
        for found, quoting in _scan(line):
            if found[1] in names:
                before = line[at : found.start()]
                follows_variable = quoting in ("none", "double") and re.search(r"\$\w+$", before[-200:])
                redirects = quoting == "none" and line.startswith(("<", ">"), found.end())
                self._slots.append(_Slot(before, found[1], quoting, bool(follows_variable or redirects)))
                at = found.end()
            elif found[1] not in _AWK_WORDS and not line.endswith(("%", "@", "^", "-I", "-I "), 0, found.start()):
                strangers.setdefault(found[1], quoting)
        self._rest = line[at:]
        unused = [name for name in names if f"{{{name}}}" not in line and variable(name, prefix) not in line]
        for word, quoting in list(strangers.items())[:100]:
            if not re.search(rf"-I ?['\"]?\{{{word}\}}", line):
                _check_spelling(word, quoting, names, unused)

    @property
    def used_names(self) -> set[str]:
        return {slot.name for slot in self._slots}

    def fill(self, combination: Mapping[str, str], most_characters: int) -> str:
        parts, size = [], 0
        for before, name, quoting, needs_fence in self._slots:
            text = self._quote(name, combination[name], quoting) if name in combination else ""
            parts += [before, '""' + text if needs_fence and text else text]
            if (size := size + len(text)) > most_characters:
                raise ValueError(f"longer than the limit of {most_characters:,} bytes, once the values are in it")
        return "".join(parts) + self._rest

    def _quote(self, name: str, value: str, quoting: Quoting) -> str:
        if quoting == "verbatim" or _HARMLESS.fullmatch(value):
            return value
        if self._by_variable:
            reference = f"${{{variable(name, self._prefix)}}}"
            return {"none": f'"{reference}"', "double": reference, "single": f"'\"{reference}\"'"}[quoting]
        if quoting == "double":
            return re.sub(r'([$`"\\])', r"\\\1", value)
        return value.replace("'", "'\\''") if quoting == "single" else shlex.quote(value)


def _check_spelling(word: str, quoting: Quoting, names: Collection[str], unused: list[str]) -> None:
    """Braces in quotes are often another language's, so there it takes more to suspect them."""
    suspects = {name.lower(): name for name in (names if quoting == "none" else unused)}
    if close := difflib.get_close_matches(word.lower()[:200], suspects, n=1, cutoff=0.7):
        raise ValueError(f"{{{word[:60]}}} is not a parameter; did you mean {{{suspects[close[0]]}}}?")
    if quoting == "none":
        raise ValueError(f"{{{word[:60]}}} is not among the parameters, {', '.join(names)}; quote it if it is text")


def _scan(line: str) -> Iterator[tuple[re.Match[str], Quoting]]:
    """Each {word}, and the quotes that it stands in."""
    opened = [""]
    documents: list[re.Match[str]] = []
    at = 0
    while at < len(line):
        inside, char = opened[-1], line[at]
        is_code = inside not in _QUOTING and inside != "#"
        if found := _PLACEHOLDER.match(line, at):
            if inside != "#":
                yield found, _QUOTING.get(inside, "none")
            at = found.end()
        elif inside and line.startswith(_CLOSERS[inside], at):
            at += 0 if opened.pop() == "#" else len(_CLOSERS[inside])
        elif inside in ("'", "#"):
            at += 1
        elif char == "\\":
            at += 2
        elif is_code and (found := _HERE.match(line, at)) and line[at - 1] != "<":
            documents.append(found)
            at = found.end()
        elif is_code and char == "\n" and documents:
            document = documents.pop(0)
            closing = re.compile(rf"^\t*{re.escape(document[2])}$", re.MULTILINE).search(line, at)
            end = closing.end() if closing else len(line)
            for found in _PLACEHOLDER.finditer(line, at, end):
                yield found, "verbatim" if document[1] else "double"
            at = end
        else:
            openers = ["$((", "$(", "`", *(["'", '"', "("] if is_code else [])]
            openers += ["#"] if is_code and (not at or line[at - 1] in " \t\n;&|(") else []
            opener = next((opener for opener in openers if line.startswith(opener, at)), "")
            if opener or (char == "(" and inside in ("$((", "((")):
                opened.append(opener or "((")
            at += len(opener) or 1
