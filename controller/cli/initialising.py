"""The `init` command."""


def init() -> None:
    """Write settings from a live engine."""
    raise NotImplementedError
