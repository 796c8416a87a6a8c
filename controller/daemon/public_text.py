"""Reasons and warnings for someone from whom the engine hides things.

Any text may name a user, a job or a reservation: an admin's note, a program's error, or wording added later. So a
clause is shown only if it is listed here as naming none.
"""

import functools
import re

WITHHELD = "the details are for admins"

_PARTS = {
    "NODES": r"[\w.,\[\]-]+",
    "SPAN": r"(?:\d+[dhms]){1,2}",
    "TIME": r"\d[\d :-]*",
    "NUMBER": r"\d+",
    "LIMIT": r"(?:circuit|the power_cap of|sensor|UPS) [\w.-]+",
    "WANTED": r"(?:it waits for [\w.,\[\]-]+ to wake|wanted awake)",
    "CLAIM": r"(?:a job|a reservation)",
}
_ENGINE_ERROR = r"(?s)(the engine cannot be read): .*"  # it may quote any job's line
_REWORDINGS = (
    (r"\bjob \d[\w.+-]*(?:, \d[\w.+-]*)*", "a job"),
    (r"\bfor reservation \S+$", "for a reservation"),
    (r"\b(held|paused|in maintenance) by .*", r"\1 by an admin"),
    (r"^by \S+(?: \(token \S+\))?: .*", "by an admin"),
    (r"^\S+(?: \(token \S+\))? asked$", "an admin asked"),
    (_ENGINE_ERROR, r"\1"),
    (r"(someone else has (?:drained it|set it down)) \(.*", r"\1"),
    (rf"({_PARTS['LIMIT']}) \([^()]*\)", r"\1"),
)
# As much as `squeue` tells of one's own job.
_WITHOUT_NODE_STATES = (
    "the engine (?:has not been read yet|cannot be read|has not answered for SPAN)",
    "it runs on NODES",
    "it waits for NODES to (?:wake|reopen)",
    "the engine plans to start it (?:in SPAN|at TIME) on NODES",
    "it may not start before TIME",
    "nodes are woken ahead of that",
    r"Slurm has planned no nodes for it(?:: [A-Za-z]+)?",
    "it (?:is held|waits for a job|is in an error state)",
    "it already runs the NUMBER tasks that it may run at once",
    "a wake did not start (?:a job|it, so it wakes nothing for another SPAN)",
    "its state is not one that gridnap acts on",
)
_WITH_NODE_STATES = (
    *_WITHOUT_NODE_STATES,
    "WANTED, but (?:wakes are paused by an admin|wakes_per_minute is used up)",
    "WANTED, but LIMIT (?:holds wakes back|has no room for another boot yet)",
    "the engine plans it on NODES, but that is (?:held by an admin|in maintenance|quarantined)",
    "the engine plans it on NODES, but LIMIT holds that back",
    "no sleeper can stand in",
    "a job waits, and the engine cannot plan it on nodes in mid-change",
    "NODES cannot take it while (?:held|in maintenance)",
    "it fits on NODES, which is awake",
    "starting it is up to the engine",
    "(?:it waits, as )?LIMIT holds (?:back the wake of NODES|its wake back)",
    "(?:nodes are )?shed for LIMIT",
    "NUMBER of NUMBER slots in use",
    "it has jobs",
    "closed to new jobs so that it can sleep",
    "it reopens as soon as a job needs it",
    "it is being reopened to new jobs",
    "new jobs fit on other nodes",
    "to keep room open for new jobs",
    "no job needs it",
    "about to sleep",
    "idle for SPAN",
    "it may sleep after SPAN",
    r"it stays on for another SPAN \(min_on\)",
    "nothing sleeps during these hours",
    "(?:kept )?(?:for CLAIM|as a spare|as one of NUMBER spares)",
    "(?:a job was sent to it|the engine has called it up|to prove that it wakes|for maintenance)",
    "(?:held |in maintenance |(?:sleeps|wakes|sleeps and wakes) are paused )?by an admin",
    "its maintenance is over",
    "an admin (?:asked|has disabled it)",
    "(?:asleep, and )?someone else has (?:drained it|set it down)",
    "by (?:ssh|wol|ipmi|redfish|pdu|command)",
    "unconfirmed, as it has no power reading",
    "it is late",
    "it is off",
    "it opens with its job's other nodes",
    "quarantined",
)


def _either(clauses: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile(re.sub("|".join(_PARTS), lambda part: _PARTS[part[0]], "|".join(clauses)))


_PUBLIC = {False: _either(_WITHOUT_NODE_STATES), True: _either(_WITH_NODE_STATES)}


def without_engine_error(text: str) -> str:
    return re.sub(_ENGINE_ERROR, r"\1", text)


@functools.lru_cache(4096)
def public_text(text: str, *, shows_nodes: bool) -> str:
    """Up to the first clause that is not known, since a semicolon after that may be part of a name."""
    shown: list[str] = []
    for clause in text.split("; ") if text else ():
        reworded = clause
        for pattern, wording in _REWORDINGS:
            reworded = re.sub(pattern, wording, reworded)
        if not _PUBLIC[shows_nodes].fullmatch(reworded):
            return "; ".join([*shown, WITHHELD])
        shown.append(reworded)
    return "; ".join(shown)
