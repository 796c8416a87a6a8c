"""Failures that we expect, each with a message that is fit to show to the admin."""


class GridnapError(Exception):
    """Something outside the program failed. The command exits with 1."""


class UsageError(GridnapError):
    """Bad settings or arguments. The command exits with 2."""


class NoAnswerError(GridnapError):
    """A call was made and outlasted its deadline, so it may or may not have had its effect."""


class NotYetError(GridnapError):
    """Nothing was done, and nothing is wrong: the time for it has not come."""


class ForbiddenError(GridnapError):
    """The caller is known, and may not do this."""


class NotFoundError(GridnapError):
    """What was asked for does not exist."""
