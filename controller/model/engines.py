"""The registry of engines. Adapters are only named here, so that the settings and the command line load none."""

ENGINES = {
    "sge": "controller.gridengine.sge.engine:GridEngine",
    "oar": "controller.gridengine.oar.engine:Oar",
    "slurm": "controller.gridengine.slurm.engine:Slurm",
}


def engine_choices(template: str = "{}") -> str:
    """Such as "sge, oar or slurm"."""
    *others, last = map(template.format, ENGINES)
    return f"{', '.join(others)} or {last}"
