"""Splits the records of `scontrol show` into fields. Slurm quotes no value, and each release adds fields."""

import functools
import re
from collections.abc import Iterator

STAMP = r"\[[^\[\]@]*@[^\[\]]*\]"  # who gave a reason, and when
_FIELD = re.compile(r"(?:^|\s)([\w/]+)=(\S*)")
_KEY = r"[A-Z][\w/]*="
_INDENTED_KEY = re.compile(rf"\n {{3}}{_KEY}")
# What stands before the field that follows a text. In saved --oneliner output, a text's own ` Word=` looks the same.
_INDENT, _SPACE = r"(?<=\n {2}) ", r"\s"
# These names may have spaces, so each reaches at most to the field that has always followed it.
_NAMES = {
    "ReservationName": re.compile(r"\AReservationName=(.*?)\sStartTime=\S+\s+EndTime=", re.DOTALL),
    "PartitionName": re.compile(r"\APartitionName=(.*?)\sAllowGroups=", re.DOTALL),
    "NodeName": re.compile(r"\sPartitions=(.*?)\sBootTime=", re.DOTALL),
}


def is_multi_line(text: str) -> bool:
    return bool(_INDENTED_KEY.search(text))


def objects(text: str, first_key: str) -> Iterator[dict[str, str]]:
    return (fields_of(record, first_key) for record in records(text, first_key))


def records(text: str, first_key: str) -> list[str]:
    """One with no second field is only a line of someone's text."""
    found = re.split(rf"^(?={first_key}=)", text, flags=re.MULTILINE)[1:]
    return [record for record in found if record.count("=") > 1]


def fields_of(record: str, first_key: str, single: frozenset[str] = frozenset()) -> dict[str, str]:
    """An admin's text may hold anything. Most of it comes last; the rest must not imitate a key of `single`."""
    gap = _INDENT if is_multi_line(record) else _SPACE
    texts, beside_texts = {}, ""
    if named := _NAMES[first_key].search(record):
        # A reservation's name never has a line of its own, and is only shown.
        name = named[1] if first_key == "ReservationName" else re.split(gap + _KEY, named[1], maxsplit=1)[0]
        texts["Partitions" if first_key == "NodeName" else first_key] = name.strip()
        record, beside_texts = record[: named.start(1)] + record[named.end(1) :], named[1][len(name) :]
    if tail := _free_texts(gap).search(record, record.find("AveWatts=") + 1):
        texts |= {key: value.strip() for key, value in tail.groupdict().items() if value}
        record, rest = record[: tail.start()], tail[0]
        for key, value in tail.groupdict("").items():
            rest = rest.replace(f"{key}={value}", "", 1)
        beside_texts += rest
    pairs = _FIELD.findall(record)
    fields = dict(reversed(pairs))
    if len(fields) < len(pairs) and (twice := {key for key, value in pairs if value != fields[key]} & single):
        raise ValueError(f"it has two values for {min(twice)}")
    fields = {key: value for key, value in _FIELD.findall(beside_texts) if key not in single} | fields
    for key in _free_texts(gap).groupindex:
        fields.pop(key, None)
    return fields | texts


@functools.cache
def _free_texts(gap: str) -> re.Pattern[str]:
    """In Slurm's own order, so that a comment which quotes a reason is not taken for one."""
    others = rf"(?:{gap}(?!(?:Reason|Comment|Extra)=){_KEY}.*?)?"
    return re.compile(
        rf"(?={gap}(?:Reason|Comment|Extra|InstanceId|InstanceType|ReservationName)=){others}"
        rf"(?:{gap}Reason=(?P<Reason>(?:.*?{STAMP})?.*?){others})?"
        rf"(?:{gap}Comment=(?P<Comment>.*?){others})?"
        rf"(?:{gap}Extra=(?P<Extra>.*?){others})?\Z",
        re.DOTALL,
    )
