"""Hypothesis strategies that spoil a valid file, as text or as a document."""

import copy
import datetime
import json
import re

from hypothesis import strategies as st

ODD_WORDS = [
    *("", " ", "\n", "\r", "\t", "\0", '"', "'", "\\", ",", ";", ":", "|", "#", "=", "[", "]", "{", "}", "-", ".", "/"),
    *("0", "-1", "-0", "0.5", "1,5", "1e400", "1e-400", "nan", "NaN", "inf", "-Infinity", "1_0", "0x10", "9" * 5000),
    *("2147483648", "99999999999999999999", "²", "٣", "\ufeff", "\u2028", "é", "İ", "\\ud800", "\\u0000", "~x/", ".."),
    *("null", "true", "[]", "{}", "[" * 2000, "x" * 140_000, "1:" * 3000, "|" * 3000, " " * 5000, "{name}", "{0}"),
    *("24:00", "25:61", "0000-00-00", "0001-01-01", "9999-12-31", "2024-02-30", "2024-03-31 02:30", "+23:59", "UTC"),
    *("n[1-99999999999]", "1..99999999999", "999999999d", "0s", "1ms", "EUR/MWh", "Europe", "::1", "a@b", "https://"),
]
odd_words = st.sampled_from(ODD_WORDS)
_ODD_NUMBERS = [0, 1, -1, 3, 2**31, 2**63, 10**400, 0.5, -0.0, 1e308, 1e-320, float("nan"), float("inf")]
_ODD_TIMES = [datetime.date(1, 1, 1), datetime.datetime(9999, 12, 31, 23, 59), datetime.time(23, 59, 59)]
odd_values = st.recursive(
    odd_words | st.sampled_from([True, False, *_ODD_NUMBERS, *_ODD_TIMES]) | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(odd_words, inner, max_size=2),
    max_leaves=4,
)


@st.composite
def spoiled_text(draw, texts):
    """Bytes: one of the texts with a few words or lines replaced, added, dropped, repeated or cut off."""
    text = draw(st.sampled_from(texts))
    for _ in range(draw(st.integers(1, 4))):
        parts = re.findall(draw(st.sampled_from([r"\w+|\W", r"[\w.:-]+|\W", r".*\n|.+"])), text) or [""]
        at = draw(st.integers(0, len(parts) - 1))
        other = draw(odd_words | st.sampled_from(parts[:300]))
        kind = draw(st.sampled_from(["replace", "replace", "replace", "add", "drop", "cut"]))
        new = {"replace": [other], "add": [other, parts[at]]}.get(kind, [])
        text = "".join(parts[:at] + new + ([] if kind == "cut" else parts[at + 1 :]))
    return text.encode(draw(st.sampled_from(["utf-8"] * 6 + ["utf-16", "latin-1"])), "replace")


@st.composite
def spoiled_document(draw, documents):
    """One of the documents with a few values made odd, dropped, or taken from elsewhere in it."""
    document = copy.deepcopy(draw(st.sampled_from(documents)))
    for _ in range(draw(st.integers(1, 3))):
        if not (places := list(_places(document))):
            break
        (holder, key), (source, source_key) = (places[draw(st.integers(0, len(places) - 1))] for _ in range(2))
        match draw(st.sampled_from(["odd", "odd", "odd", "drop", "copy"])):
            case "odd":
                holder[key] = copy.deepcopy(draw(odd_values))
            case "copy":
                holder[key] = copy.deepcopy(source[source_key])
            case _:
                del holder[key]
    return document


def _places(holder):
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        yield holder, key
        if isinstance(value, dict | list):
            yield from _places(value)


def as_json(document):
    return json.dumps(document, default=str).encode()


def as_toml(document):
    return "".join(f"{_toml(key)} = {_toml(value)}\n" for key, value in document.items()).encode(errors="replace")


def _toml(value):
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_toml(key)} = {_toml(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False) if isinstance(value, str | bool) else str(value)
