"""A sweep: one task, with a command for each combination of its parameters."""

import hashlib
import re
import shlex
from collections.abc import Mapping
from typing import Any

from controller.dispatch.core.spec import CommandSpec, GraphSpec, NodeSpec
from controller.dispatch.formats import limits, values
from controller.dispatch.formats.parameters import FlagValues, Parameters, value_texts
from controller.dispatch.formats.placeholders import Template, variable
from controller.dispatch.formats.short_form import TaskKeys, given_in, respell
from controller.dispatch.formats.submission import GRAPH_KEYS, Faults, Submission
from controller.dispatch.formats.values import shown, unknown

_WHOLE_KEYS = (*(key for key in GRAPH_KEYS if key != "estimate"), "max_running")


class Exclusions:
    """The combinations to leave out. Each rule is one bit, so that one pass over the names tries them all."""

    def __init__(self, rules: list[tuple[str, object]], known: Mapping[str, set[str]], faults: Faults) -> None:
        if len(rules) > limits.EXCLUSIONS:
            raise limits.TooLargeError(limits.EXCLUSIONS, "exclusions")
        self._known = known
        self._places = [place for place, _ in rules]
        self._naming: dict[str, int] = {}
        self._accepting: dict[tuple[str, str | None], int] = {}
        self._matched = self._read_values = 0
        for at, (place, rule) in enumerate(rules):
            try:
                self._add(1 << at, values.table(rule))
            except ValueError as error:
                faults.add(place, error)

    def _add(self, bit: int, rule: dict[str, object]) -> None:
        if not rule:
            raise ValueError("it names no parameter")
        for name, given in rule.items():
            if name not in self._known:
                raise ValueError(unknown("parameter", name, self._known))
            self._naming[name] = self._naming.get(name, 0) | bit
            is_one_value = isinstance(given, str) and given in self._known[name]
            for value in value_texts([given] if is_one_value else given):
                self._read_values += 1
                if self._read_values > limits.PARAMETER_VALUES:
                    raise limits.TooLargeError(limits.PARAMETER_VALUES, "values in exclusions")
                if value not in self._known[name] and type(given) is list:
                    raise ValueError(f"{shown(value)} matches nothing, since {name} never has that value")
                self._accepting[name, value] = self._accepting.get((name, value), 0) | bit

    def covers(self, combination: Mapping[str, str]) -> bool:
        matching = (1 << len(self._places)) - 1
        for name, naming in self._naming.items():
            matching &= ~naming | self._accepting.get((name, combination.get(name)), 0)
        self._matched |= matching
        return bool(matching)

    def unmatched(self) -> list[str]:
        return [place for at, place in enumerate(self._places) if not self._matched >> at & 1]


def sweep_from(document: dict[str, Any], submission: Submission) -> GraphSpec:
    table, faults = respell(document), submission.faults
    own, fields = TaskKeys(submission).read(table, "", ("run", "parameters", "exclude", *_WHOLE_KEYS))
    timeout_s = fields.pop("timeout_s", 0.0)
    run = faults.read("run", _run, submission.options.get("run", table.get("run")), "")
    parameters = _parameters(table, submission)
    faults.raise_any()
    assert parameters is not None
    task = NodeSpec(unnamed := _name_from(run, ""), **own, **fields)
    task.commands = _commands(run, parameters, _rules(table, submission), timeout_s, submission)
    spec = submission.finish([task], given_in(table, _WHOLE_KEYS), lambda _: "the sweep", "sweep")
    task.name = spec.name = _name_from(run, spec.directory) if spec.name == unnamed else spec.name
    return spec


def _run(value: object) -> str:
    if value is None:
        raise ValueError('missing; give a line for the shell, such as "simulate {size}"')
    return values.line(value)


def _name_from(run: str, directory: str) -> str:
    """Anyone sees it, so it has nothing of an assignment, which may be a secret."""
    first = run.split()[0]
    program = re.sub(r"[^\w.-]", "", "" if "=" in first else first.rpartition("/")[2])[:40].strip(".-") or "sweep"
    return f"{program}-{hashlib.sha256(repr((run.strip(), directory)).encode()).hexdigest()[:8]}"


def _parameters(table: dict[str, Any], submission: Submission) -> Parameters | None:
    faults = submission.faults
    flagged: dict[str, FlagValues] = {}
    for flag in values.listed(submission.options.get("parameters", [])):
        for name, words in faults.read("--parameter", _parameter_flag, flag, {}).items():
            flagged.setdefault(name, FlagValues()).extend(words)
    given = faults.read("parameters", values.table, table.get("parameters", {}), {}) | flagged
    parameters: Parameters | None = faults.read("parameters", Parameters, given, None)
    if parameters and not parameters.count:
        faults.add("parameters", "none has a value; give one such as size = [1, 2, 3]")
    if parameters and parameters.count > limits.COMMANDS:
        faults.add("parameters", f"{parameters.count:,} combinations; the limit is {limits.COMMANDS:,}")
    return parameters


def _parameter_flag(flag: object) -> dict[str, FlagValues]:
    name, equals, words = values.text(flag).partition("=")
    if not equals:
        raise ValueError(f"{shown(flag)} should read name=1,2,3 or name=1..10")
    return {name.strip(): FlagValues(word.strip() for word in words.split(",") if word.strip())}


def _exclusion_flag(flag: object) -> dict[str, FlagValues]:
    rule: dict[str, FlagValues] = {}
    name = ""
    for part in values.text(flag).split(","):
        if "=" in part:
            name, _, part = part.partition("=")  # noqa: PLW2901
        if not name:
            raise ValueError(f"{shown(flag)} should read a=1,b=x")
        rule.setdefault(name.strip(), FlagValues()).append(part.strip())
    return rule


def _rules(table: dict[str, Any], submission: Submission) -> list[tuple[str, object]]:
    rules = [(f"exclude[{at}]", rule) for at, rule in enumerate(values.listed(table.get("exclude", [])))]
    for flag in values.listed(submission.options.get("exclude", [])):
        if rule := submission.faults.read("--exclude", _exclusion_flag, flag, {}):
            rules.append((f"--exclude {shown(flag)}", rule))
    return rules


def _commands(
    run: str, parameters: Parameters, rules: list[tuple[str, object]], timeout_s: float, submission: Submission
) -> list[CommandSpec]:
    faults, commands = submission.faults, []
    exclusions = Exclusions(rules, parameters.values, faults)
    template: Template | None = faults.read("run", lambda line: Template(line, parameters.values), run, None)
    faults.raise_any()
    assert template is not None
    variables = {name: variable(name) for name in parameters.values}
    try:
        # Names and values are kept twice, as the description and as variables.
        submission.budget.spend(characters=parameters.count * len(run) + 2 * parameters.characters)
        for combination in parameters.combinations():
            if not exclusions.covers(combination):
                description = " ".join([f"{name}={shlex.quote(combination[name])}" for name in sorted(combination)])
                line = values.text(template.fill(combination, limits.LINE_BYTES))
                submission.budget.spend(1, max(len(line) - len(run), 0))
                environment = {variables[name]: value for name, value in combination.items()}
                commands.append(CommandSpec(description, line, 1, 1, timeout_s, environment))
    except (ValueError, limits.TooLargeError) as error:
        faults.add("run", error)
        faults.raise_any()
    for place in exclusions.unmatched():
        faults.add(place, "it matches nothing")
    if not commands:
        faults.add("exclude", "it leaves no combination to run")
    return commands
