"""The keys that describe a task or a group, in the short form and in a sweep."""

from collections.abc import Collection
from typing import Any

from controller.dispatch.formats import values
from controller.dispatch.formats.faults import unknown
from controller.dispatch.formats.submission import TASK_OPTIONS, Fields, Given, Submission

_SPELLINGS = {"licenses": "licences", "pool": "pools", "best-effort": "best_effort"}
_OTHERS_WORDS = {"cmd": "run", "command": "run", "depends": "after", "dependencies": "after", "env": "environment"}


class TaskKeys:
    def __init__(self, submission: Submission) -> None:
        self._faults = submission.faults
        self._own: Fields = {
            "environment": ("environment", values.environment),
            "tags": ("tags", values.tags),
            "priority": ("priority", values.whole),
            "dispatch_key": ("dispatch_key", values.whole),
            "max_running": ("max_running", values.count),
            "timer": ("timer_epoch_s", submission.moment),
            "paused": ("starts_paused", values.flag),
            "strategy": ("strategy", values.strategy),
        }
        self._handed_down: Fields = TASK_OPTIONS | {
            "most_cores": ("most_cores", values.count),
            "memory": ("memory_mb", values.memory_mb),
            "walltime": ("walltime_s", lambda value: values.duration_s(value) or None),
            "estimate": ("estimate_s", lambda value: values.duration_s(value) or None),
            "timeout": ("timeout_s", values.duration_s),
            "licences": ("licences", submission.licences),
            "requirements": ("requirements", values.requirements),
        }

    def read(
        self, table: dict[str, Any], prefix: str, others: Collection[str]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The node's own fields, and those that a group hands down to its tasks. `others` are the caller's keys."""
        own: dict[str, Any] = {}
        handed_down: dict[str, Any] = {}
        for key, value in table.items():
            if key in others:
                continue
            fields, into = (self._own, own) if key in self._own else (self._handed_down, handed_down)
            if key not in fields:
                known = [*others, *self._own, *self._handed_down]
                self._faults.add(prefix + key[:60], unknown("key", key, known, _OTHERS_WORDS.get(key, "")))
            elif (read := self._faults.read(prefix + key, fields[key][1], value, self)) is not self:
                into[fields[key][0]] = read
        return own, handed_down


def respell(table: dict[str, Any]) -> dict[str, Any]:
    """A key that is given in both spellings stays so, and is then refused."""
    respelled = {}
    for key, value in table.items():
        usual = _SPELLINGS.get(key, key)
        if value is not None:
            respelled[key if usual in table or isinstance(value, dict) else usual] = value
    return respelled


def given_in(table: dict[str, Any], keys: Collection[str]) -> Given:
    return {key: (key, table[key]) for key in keys if key in table}
