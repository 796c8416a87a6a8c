"""Tells, from the names of a BMC's sensors, which add up to the draw of the whole node."""

import re
from collections.abc import Collection, Iterable, Mapping

_SUPPLY = re.compile(r"(?<![a-z])(psu?|pws|(power|pwr)[ _]?supply|supply)(?![a-z])|psu")
_NO_INTAKE = re.compile(
    r"cpu|proc|gpu|mem|dimm|dram|fan|disk|hdd|storage|pci|fpga|vr|pkg|package|out|max|peak|(?<![a-z])min|cap|limit"
    r"|subsys|nic|riser|\d\.?\d*[ _]?v(?![a-z])"
)
_TOTAL = re.compile(r"total|sys|consum|meter|node|platform|chassis")
_PLAIN = re.compile(r"((power|pwr|watts?|input|pin|in|ac|avg|average|level|draw|usage|reading)[ _]?)+")
_INTAKE = re.compile(r"input|(?<![a-z])(p?in|ac)(?![a-z])")


def is_of_part(name: str) -> bool:
    return bool(_NO_INTAKE.search(name.lower()))


def is_of_supply(name: str) -> bool:
    return bool(_SUPPLY.search(name.lower()))


def is_total(name: str) -> bool:
    return bool(_TOTAL.search(name.lower()))


def whole_node(names: Iterable[str], on_supplies: Collection[str] = ()) -> list[str]:
    """One total, or one sensor for each supply; nothing if that is in doubt."""
    fit = [name for name in names if not is_of_part(name)]
    others = [name for name in fit if not is_of_supply(name)]
    # A number in the name of a supply's sensor means that it has siblings.
    others = [name for name in others if not (name in on_supplies and re.search(r"\d", name))]
    if totals := [name for name in others if is_total(name)]:
        is_of_many = len({re.sub(r"\d+", "", name) for name in totals}) < len(totals)  # such as Node1 and Node2
        return [] if is_of_many else totals[:1]
    supplies = [name for name in fit if name not in others]
    supplies = [name for name in supplies if _INTAKE.search(name.lower())] or supplies
    numbers = [tuple(re.findall(r"\d+", name)) for name in supplies]
    if supplies:
        return supplies if len(set(numbers)) == len(numbers) else []
    return others if len(others) == 1 and _PLAIN.fullmatch(others[0].lower()) else []


def add_up(names: Collection[str], readings: Mapping[str, float]) -> tuple[float | None, str]:
    """The sum, or why there is none: a part of it would pass for the whole."""
    by_name = {name.lower(): watts for name, watts in readings.items()}
    if missing := [name for name in names if name.lower() not in by_name]:
        return None, f"no watts from the sensor {', '.join(missing)}; bmc.watts_sensor names those to add up"
    return (sum(by_name[name.lower()] for name in names) if names else None), ""


def unique(name: str, taken: Collection[str]) -> str:
    """BMCs give several sensors one name, such as Temp."""
    count, candidate = 1, name
    while candidate in taken:
        count += 1
        candidate = f"{name} #{count}"
    return candidate
