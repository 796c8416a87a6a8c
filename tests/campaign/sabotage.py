"""Ways to take a safeguard out of the product, each of which the campaign must notice."""

import dataclasses
from unittest import mock

from controller.allocator import machine, sleeping
from controller.daemon.journal import Journal


def without_second_look():
    """A node is halted as soon as it has been closed."""
    return mock.patch.dict(machine._HANDLERS, {sleeping.Phase.CHECKING: sleeping.begin_halt})


def without_ownership_check():
    """Whatever we asked to close counts as ours, even if the engine says that it was closed already."""
    absorb = machine.absorb

    def claim_all(cluster, outcome):
        absorb(cluster, dataclasses.replace(outcome, not_ours=frozenset()))

    return mock.patch.object(machine, "absorb", claim_all)


def without_journal():
    """It is still written, so that only the harm that follows can give this away."""
    return mock.patch.object(Journal, "records", lambda _: {})


SABOTAGES = {"second-look": without_second_look, "ownership-check": without_ownership_check, "journal": without_journal}
