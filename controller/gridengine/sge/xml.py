"""Grid Engine's XML, which one user's job can make ill-formed for everyone."""

import contextlib
import functools
import io
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeAlias, TypeVar

from lxml import etree

from controller.errors import GridnapError

Element: TypeAlias = etree._Element
T = TypeVar("T")

NO_ANSWER_TAGS = ("comunication_error", "communication_error")  # version 9 has mended the spelling
_OPTIONS: dict[str, Any] = {
    "encoding": "utf-8",
    "resolve_entities": False,
    "remove_blank_text": True,
    "huge_tree": True,
}
_CONTROL_BYTES = bytes(set(range(32)) - set(b"\t\n\r"))
_NOT_XML_CHARACTERS = re.compile("[\ufffe\uffff]")
_GARBLED = "garbled"  # our own attribute, on what is left of an ill-formed record
_RUN = "gridnap_run"  # and on a stand-in for records that have been read already
_TELLING_TAGS = (b"name", b"JB_job_number", b"JB_name", b"JB_owner", b"queue_name", b"job_list")
_SCHEMA_LINK = re.compile(r'xmlns:xsd="[^"]*"')  # not always a valid URI


def parse(output: bytes, *roots: str) -> Element:
    """Never lenient about structure: a cut document would show busy nodes as idle."""
    # SGE 6.2 writes this reply with a nameless tag.
    if "unknown_jobs" in roots and re.match(rb"[^<]*(<\?xml[^>]*>)?\s*<unknown_jobs\b", output):
        return etree.Element("unknown_jobs")
    root = _despite_stray_bytes(output, lambda content: etree.fromstring(content, etree.XMLParser(**_OPTIONS)))
    _require_root(root, roots)
    return root


def stream(
    output: bytes, root: str, tags: Sequence[str], read: Callable[[Iterator[Element]], T], records: Sequence[bytes]
) -> T:
    """`read` gets each element with one of the tags as it ends, and clears it: the whole tree would take a gigabyte.

    `records` are the tags, inner ones first, within which ill-formed XML costs only that element; see `require_sound`.
    """

    def elements(content: bytes) -> Iterator[Element]:
        events = etree.iterparse(io.BytesIO(content), tag=tags, **_OPTIONS)
        yield from (element for _, element in events)
        _require_root(events.root, [root])

    return _despite_stray_bytes(output, lambda content: read(elements(content)), records)


class Shortcut(Generic[T]):
    """Takes the records that `read` can tell by a pattern out of a document, since lxml is slow to walk them all.

    A stand-in is left for each run of them, so lxml still judges where they stand, and all the rest.
    `read` must take only what is well-formed, and give None for any other record.
    """

    def __init__(
        self, output: bytes, tag: str, record: re.Pattern[bytes], read: Callable[[re.Match[bytes]], T | None]
    ) -> None:
        self._runs: dict[str, list[T]] = {}
        spans: list[list[int]] = []
        for found in record.finditer(output):
            if (taken := read(found)) is None:
                continue
            if not spans or found.start() > spans[-1][1]:
                run = self._runs[str(len(spans))] = []
                spans.append([found.start(), 0])
            run.append(taken)
            spans[-1][1] = found.end()
        rest, done = [], 0
        for number, (start, end) in enumerate(spans):
            rest.append(output[done:start])
            done = output.rindex(b">", start, end) + 1
            line_ends = "\n" * output.count(b"\n", start, done)  # so that an error still names the right line
            rest.append(f'<{tag} {_RUN}="{number}">{line_ends}</{tag}>'.encode())
        self.rest = b"".join([*rest, output[done:]])

    def behind(self, element: Element) -> list[T]:
        """Empty, unless it is a stand-in."""
        return self._runs.get(element.get(_RUN, ""), [])


def require_sound(record: Element) -> None:
    if record.get(_GARBLED):
        raise GridnapError("its XML is garbled")


def _despite_stray_bytes(output: bytes, read: Callable[[bytes], T], records: Sequence[bytes] = ()) -> T:
    with contextlib.suppress(etree.XMLSyntaxError):
        return read(_without_doctype(output))
    content = _without_doctype(_cleaned(output))
    try:
        return read(content)
    except etree.XMLSyntaxError as error:
        problem = error.msg
    for tag in records:
        content = _whole(tag).sub(functools.partial(_sound_or_remains, tag), content)
    with contextlib.suppress(etree.XMLSyntaxError):
        return read(content)
    raise GridnapError(f"the XML is cut or garbled: {problem}")


@functools.cache
def _whole(tag: bytes) -> re.Pattern[bytes]:
    """From its start tag to its end tag, with neither in between."""
    return re.compile(rb"<%b[\s>][^<]*+(?:<(?!/?%b[\s>])[^<]*+)*</%b>" % (tag, tag, tag))


def _sound_or_remains(tag: bytes, found: re.Match[bytes]) -> bytes:
    """Of an ill-formed record, only what tells which one it is."""
    record = found[0]
    if element_of(record) is not None:
        return record
    start, _, body = record.partition(b">")
    remains = element_of(start + b"/>")
    remains = etree.Element(tag) if remains is None else remains
    remains.set(_GARBLED, "yes")
    parts = (element_of(part) for telling in _TELLING_TAGS for part in _whole(telling).findall(body))
    remains.extend([part for part in parts if part is not None])
    return etree.tostring(remains)


def element_of(content: bytes) -> Element | None:
    try:
        return etree.fromstring(content, etree.XMLParser(**_OPTIONS))
    except etree.XMLSyntaxError:
        return None


def _without_doctype(content: bytes) -> bytes:
    """Entities can swell a few lines to gigabytes. No job can put this in, since its `<` is escaped."""
    if b"<!DOCTYPE" in content:
        raise GridnapError("the XML has a DOCTYPE, which Grid Engine never writes")
    return content


def _require_root(root: Element, tags: Sequence[str]) -> None:
    if root.tag in NO_ANSWER_TAGS:
        raise GridnapError(f"qmaster did not answer: {text(root, 'AN_text')}")
    if root.tag not in tags:
        raise GridnapError(f"expected the XML element <{tags[0]}>, but found <{root.tag}>")


def _cleaned(output: bytes) -> bytes:
    decoded = output.translate(None, _CONTROL_BYTES).decode(errors="replace")
    decoded = _SCHEMA_LINK.sub("", decoded, count=1)
    return _NOT_XML_CHARACTERS.sub("\ufffd", decoded).strip().encode()


def own_text(element: Element) -> str:
    return (element.text or "").strip().replace("%lt;", "<")  # sic


def own_name(element: Element) -> str:
    return element.get("name", "").replace("%lt;", "<")


def text(parent: Element, tag: str) -> str:
    child = next(parent.iterchildren(tag), None)
    return "" if child is None else own_text(child)
