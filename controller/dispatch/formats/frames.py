"""Splits a task's frames into commands, as Puli's client does."""

import itertools
import re

from controller.dispatch.core.spec import CommandSpec
from controller.dispatch.formats import limits, values
from controller.dispatch.formats.faults import shown

Span = tuple[int, int]
_SPAN = re.compile(r"(-?\d{1,10})(?:\s*(?:-|\.\.)\s*(-?\d{1,10}))?")


def span(start: int, end: int) -> Span:
    if end < start:
        raise ValueError(f"the frames end at {end}, before their start at {start}")
    return start, end


def check_packet(frames: int) -> None:
    if frames > limits.FRAMES_PER_COMMAND:
        raise ValueError(f"{frames:,} frames in one command; the limit is {limits.FRAMES_PER_COMMAND:,}")


def spans(value: object) -> list[Span]:
    read = []
    for part in values.text(",".join(map(values.scalar_text, values.listed(value)))).split(","):
        if not (found := _SPAN.fullmatch(part.strip())):
            raise ValueError(f'{shown(part)} is not a frame or a range; write frames such as "1-100" or "1,5-8"')
        read.append(span(values.whole(found[1]), values.whole(found[2] or found[1])))
    for (_, end), (start, _) in itertools.pairwise(sorted(read)):
        if start <= end:
            raise ValueError(f"frame {start} is listed twice")
    return read


def split(
    name: str, line: str, frames: list[Span] | None, packet: int, timeout_s: float, budget: limits.Budget
) -> list[CommandSpec]:
    if not frames:
        budget.spend(1, len(name) + len(line))
        return [CommandSpec(name, line, 1, 1, timeout_s)]
    check_packet(min(packet, max(end - start + 1 for start, end in frames)))
    count = sum((end - start) // packet + 1 for start, end in frames)
    budget.spend(count, count * (len(name) + len(line)))
    packets = (
        (first, min(first + packet - 1, end)) for start, end in frames for first in range(start, end + 1, packet)
    )
    return [CommandSpec(f"{name}_{first}_{last}", line, first, last, timeout_s) for first, last in packets]
