"""Ids in the forms that real servers report."""

import uuid

import pytest

from controller.power.bmc import NodeIds, mismatch, needs_ipmitool

HPE, OTHER_HPE = (uuid.UUID(f"39383250-3834-584d-5132-33393052{end}") for end in ("4857", "5748"))
SUPERMICRO = uuid.UUID("00000000-0000-0000-0000-ac1f6b000010").bytes
SUPERMICROS_BMC, OTHER_BMC = (uuid.UUID(f"37303031-4d53-ac1f-6b00-{end}00000000").bytes for end in ("0102", "0201"))
PLACEHOLDER = uuid.UUID("03000200-0400-0500-0006-000700080009")


@pytest.mark.parametrize("guid", [HPE.bytes, HPE.bytes_le, HPE.bytes[::-1], HPE.bytes_le[::-1]])
def test_serial_numbers_of_the_same_letters_are_two_machines_in_every_byte_order(guid):
    assert not mismatch(guid, NodeIds(HPE.bytes))
    assert mismatch(guid, NodeIds(OTHER_HPE.bytes))


def test_a_supermicro_bmc_is_compared_with_the_one_on_the_nodes_board():
    alone, with_ipmitool = NodeIds(SUPERMICRO), NodeIds(SUPERMICRO, SUPERMICROS_BMC)
    assert not mismatch(SUPERMICROS_BMC, alone) and needs_ipmitool(SUPERMICROS_BMC, alone)
    assert not mismatch(SUPERMICROS_BMC, with_ipmitool) and not needs_ipmitool(SUPERMICROS_BMC, with_ipmitool)
    assert mismatch(OTHER_BMC, with_ipmitool)
    assert mismatch(SUPERMICROS_BMC, NodeIds(HPE.bytes, HPE.bytes_le))
    assert mismatch(HPE.bytes, alone)


def test_by_redfish_a_supermicro_bmc_tells_the_nodes_own_uuid():
    node = NodeIds(SUPERMICRO, SUPERMICROS_BMC)
    assert not mismatch(SUPERMICRO, node)
    assert mismatch(SUPERMICRO[:-2] + b"\x10\x00", node)


@pytest.mark.parametrize("blank", [PLACEHOLDER.bytes, PLACEHOLDER.bytes_le, bytes(16), b"\xff" * 16, None])
def test_a_blank_id_on_either_side_names_no_machine(blank):
    assert not mismatch(HPE.bytes, NodeIds(blank))
    assert not mismatch(blank, NodeIds(HPE.bytes))
