"""docs/commands.md, from the Typer app."""

import textwrap

import typer.main

from controller.cli.main import make_app
from tests.manual.pages import DOCS, table, with_generated

PATH = DOCS / "commands.md"
_HEADINGS = ("argument or flag", "default", "meaning")


def render() -> str:
    program = typer.main.get_command(make_app())
    shared = [p for p in program.commands["status"].params if p.opts[0] in ("--config", "--json")]
    told = {_row(parameter) for parameter in shared}
    own = [_row(parameter) for parameter in _shown(program) if _row(parameter) not in told]
    blocks = [
        "## Every command",
        "A command's line shows which of the first two it takes. `--config` may stand before the command too, and "
        "the others\nonly there.",
        table(_HEADINGS, [*map(_row, shared), *own]),
    ]
    for name, command in program.commands.items():
        if not command.hidden:
            blocks += _section(name, command, told)
    return with_generated(PATH, blocks)


def _section(name, command, told):
    parameters = _shown(command)
    arguments = [parameter for parameter in parameters if parameter.param_type_name == "argument"]
    flags = [parameter for parameter in parameters if parameter not in arguments]
    words = ["gridnap", name, *map(_spelling, arguments)]
    words += ["[FLAGS]"] * any(_row(flag) not in told for flag in flags)
    words += [f"[{_spelling(flag)}]" for flag in flags if _row(flag) in told]
    rows = [_row(one) for one in parameters if _row(one) not in told and (one.help or one in flags)]
    meaning = textwrap.fill(" ".join(command.help.split()), 120, break_on_hyphens=False)
    return [f"## `{name}`", f"`{' '.join(words)}`", meaning, table(_HEADINGS, rows)]


def _shown(command):
    return [parameter for parameter in command.params if not parameter.hidden]


def _spelling(parameter):
    if parameter.param_type_name == "argument":
        return parameter.metavar or parameter.name.upper()
    names = ", ".join([*parameter.opts, *parameter.secondary_opts])
    return names if parameter.is_flag else f"{names} {parameter.metavar or _kind(parameter.type)}"


def _kind(kind):
    if choices := getattr(kind, "choices", None):
        return "|".join(str(getattr(choice, "value", choice)) for choice in choices)
    return next((word for part, word in (("int", "N"), ("float", "X"), ("path", "FILE")) if part in kind.name), "TEXT")


def _row(parameter):
    default = getattr(parameter.default, "value", parameter.default)
    shown = "" if default is None or default is False or default == "" else f"`{default}`"
    least, most = getattr(parameter.type, "min", None), getattr(parameter.type, "max", None)
    span = f" From {least:,} to {most:,}." if least is not None and most is not None else ""
    return f"`{_spelling(parameter)}`", "required" if parameter.required else shown, (parameter.help or "") + span
