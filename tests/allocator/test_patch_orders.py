"""The orders that `gridnap patch` gives."""

from controller.model.orders import Order, Verb
from tests.allocator.failing import Site


def test_a_patch_neither_replaces_nor_ends_an_admins_maintenance():
    site = Site("n[1-3]", idle='"9h"').run(5)
    site.order("maintenance", "n1")
    site.order("maintenance-off", "n2")
    for verb, kept in (Verb.MAINTAIN, ["n1", "n2", "n3"]), (Verb.END_MAINTENANCE, ["n1", "n2"]):
        site.tick([Order(verb, "root", ("n1", "n2", "n3"), "gridnap patch 0a1b2c")])
        assert [name for name, progress in site.field("maintenance").items() if progress] == kept
        assert "patch" not in site.reason("n1")
