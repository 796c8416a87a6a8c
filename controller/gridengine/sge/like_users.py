"""Tells which requests differ only in users whom the configuration treats alike. No I/O."""

from collections import defaultdict
from collections.abc import Hashable

from controller.gridengine.sge import values
from controller.gridengine.sge.qconf import Configuration, words
from controller.gridengine.sge.qstat import Request


class LikeUsers:
    def __init__(self, config: Configuration) -> None:
        self._firsts: dict[Hashable, Request] = {}
        self._lists_of = defaultdict[str, tuple[str, ...]](tuple)  # by user or @group
        for name, table in config.user_sets.items():
            for member in words(table.get("entries", "")):
                self._lists_of[member] += (name,)
        has_quotas = any("users" in rule.filters for rules in config.quota_sets for rule in rules)
        self._limits_users = has_quotas or values.count(config.scheduler.get("maxujobs", ""))

    def example(self, request: Request) -> Request:
        """The first that has the same seats everywhere."""
        if self._limits_users:
            return request
        key = request._replace(owner="", group=""), self._lists_of[request.owner], self._lists_of[f"@{request.group}"]
        return self._firsts.setdefault(key, request)
