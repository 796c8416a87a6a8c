"""Which resource quota rules bind a job in a queue instance (sge_resource_quota(5))."""

import fnmatch
import re
from collections.abc import Iterator, Mapping

from controller.gridengine.sge import expressions, values
from controller.gridengine.sge.qconf import Configuration, QuotaRule
from controller.gridengine.sge.qstat import Request


def binding_rules(
    config: Configuration, request: Request, pe: str, queue: str, host: str
) -> Iterator[tuple[QuotaRule, str]]:
    """The first matching rule of each set, with the name of the share that the job counts against."""
    facts = {"users": request.owner, "projects": request.project, "pes": pe, "queues": queue, "hosts": host}

    def names_it(kind: str, entry: str) -> bool:
        fact = facts.get(kind, "")
        if kind == "users" and entry.startswith("@"):
            return config.in_user_set(entry[1:], request.owner, request.group)
        if kind == "hosts" and entry.startswith("@"):
            return any(config.in_host_group(host, group) for group in fnmatch.filter(config.host_groups, entry))
        if kind == "hosts":
            return expressions.matches_host(entry, host)
        return bool(fact) and fnmatch.fnmatchcase(fact, entry)

    def passes(kind: str, scope: tuple[str, ...]) -> bool:
        wanted = [entry for entry in scope if not entry.startswith("!")]
        if any(names_it(kind, entry[1:]) for entry in scope if entry.startswith("!")):
            return False
        return not wanted or any(names_it(kind, entry) for entry in wanted)

    for rules in config.quota_sets:
        for rule in rules:
            if all(passes(kind, scope) for kind, scope in rule.filters.items()):
                share = " ".join(facts.get(kind, "") for kind in sorted(rule.for_each, reverse=True)).rstrip()
                yield rule, f"quota {rule.label}" + (f" for {share}" if share else "")
                break


def limit_value(written: str, host_values: Mapping[str, str]) -> float:
    """A number, or a sum of the host's values such as `$num_proc*2-1`."""
    if "$" not in written:
        return values.number(written)
    total = 0.0
    for sign, term in re.findall(r"([-+]?)([^-+]+)", written):
        product = -1.0 if sign == "-" else 1.0
        for factor in term.split("*"):
            product *= values.number(host_values.get(factor[1:], "0") if factor.startswith("$") else factor)
        total += product
    return total
