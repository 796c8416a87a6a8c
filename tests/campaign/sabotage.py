"""Ways to take a safeguard out of the product, each of which the campaign must notice."""

from unittest import mock

from controller.allocator import machine, ownership, sleeping
from controller.daemon.journal import Journal


def without_second_look():
    """A node is halted as soon as it has been closed."""
    return mock.patch.dict(machine._HANDLERS, {sleeping.Phase.CHECKING: sleeping.begin_halt})


def without_ownership_check():
    """Every gate counts as one that we may use, whoever has closed it."""
    return mock.patch.object(ownership, "usable_queues", lambda _, seen: seen.open_queues | seen.closed_queues)


def without_journal():
    """It is still written, so that only the harm that follows can give this away."""
    return mock.patch.object(Journal, "records", lambda _: {})


SABOTAGES = {"second-look": without_second_look, "ownership-check": without_ownership_check, "journal": without_journal}
