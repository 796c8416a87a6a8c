"""Grid Engine's XML, which one user's job can make ill-formed for everyone."""

import datetime
import io
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

from lxml import etree

from controller.errors import GridnapError

Element: TypeAlias = etree._Element
T = TypeVar("T")

_OPTIONS: dict[str, Any] = {"resolve_entities": False, "remove_blank_text": True, "huge_tree": True}
_CONTROL_BYTES = bytes(set(range(32)) - set(b"\t\n\r"))
_NOT_XML_CHARACTERS = re.compile("[\ufffe\uffff]")
_SCHEMA_LINK = re.compile(r'xmlns:xsd="[^"]*"')  # not always a valid URI


def parse(output: bytes, *roots: str) -> Element:
    """Never lenient about structure: a cut document would show busy nodes as idle."""
    # SGE 6.2 writes this reply with a nameless tag.
    if "unknown_jobs" in roots and re.match(rb"[^<]*(<\?xml[^>]*>)?\s*<unknown_jobs\b", output):
        return etree.Element("unknown_jobs")
    root = _despite_stray_bytes(output, lambda content: etree.fromstring(content, etree.XMLParser(**_OPTIONS)))
    _require_root(root, roots)
    return root


def stream(output: bytes, root: str, tags: Sequence[str], read: Callable[[Iterator[Element]], T]) -> T:
    """`read` gets each element with one of the tags as it ends, and clears it: the whole tree would take a gigabyte."""

    def elements(content: bytes) -> Iterator[Element]:
        events = etree.iterparse(io.BytesIO(content), tag=tags, **_OPTIONS)
        yield from (element for _, element in events)
        _require_root(events.root, [root])

    return _despite_stray_bytes(output, lambda content: read(elements(content)))


def _despite_stray_bytes(output: bytes, read: Callable[[bytes], T]) -> T:
    try:
        return read(output)
    except etree.XMLSyntaxError:
        try:
            return read(_cleaned(output))
        except etree.XMLSyntaxError as error:
            raise GridnapError(f"the XML is cut or garbled: {error.msg}") from None


def _require_root(root: Element, tags: Sequence[str]) -> None:
    if root.tag == "comunication_error":  # sic
        raise GridnapError(f"qmaster did not answer: {text(root, 'AN_text')}")
    if root.tag not in tags:
        raise GridnapError(f"expected the XML element <{tags[0]}>, but found <{root.tag}>")


def _cleaned(output: bytes) -> bytes:
    decoded = output.translate(None, _CONTROL_BYTES).decode("utf-8-sig", errors="replace")
    decoded = _SCHEMA_LINK.sub("", decoded, count=1)
    return _NOT_XML_CHARACTERS.sub("\ufffd", decoded).strip().encode()


def own_text(element: Element) -> str:
    return (element.text or "").strip().replace("%lt;", "<")  # sic


def text(parent: Element, path: str) -> str:
    child = parent.find(path)
    return "" if child is None else own_text(child)


def whole_number(value: str, what: str) -> int:
    try:
        return int(value)
    except ValueError:
        raise GridnapError(f"{what} should be a whole number, but is {value[:40]!r}") from None


def epoch_s(value: str) -> float | None:
    """Local ISO time, or an epoch count: seconds, Univa's milliseconds, or microseconds. None if unset."""
    try:
        if not value.isdigit():
            return datetime.datetime.fromisoformat(value).timestamp()
        count = float(value)
    except (ValueError, OverflowError):
        return None
    return count / (1e6 if count > 1e14 else 1e3 if count > 1e11 else 1) or None
