"""What `check` finds."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Finding:
    problem: str
    mend: str = ""
    nodes: tuple[str, ...] = ()
    is_fault: bool = True  # otherwise advice: gridnap works, but could do better
