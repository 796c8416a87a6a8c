"""The settings of BMCs, PDUs and SNMP devices, as people write them."""

import pytest

from controller.errors import UsageError
from controller.settings.loading import load_settings
from controller.settings.wiring import missing_devices, shared_devices

TEXT = """
[ssh]
[[pdu]]
name = "a"
address = "127.0.0.1"
model = "raritan"
snmp = { community_file = "community" }
[[cluster]]
engine = "sge"
[[cluster.nodes]]
names = "n[1-2]"
sleep = ["ssh", "redfish", "pdu"]
wake = ["pdu", "redfish"]
bmc = { address = "{name}-bmc", user = "u", password_file = "bmc" }
outlets = { n1 = ["a:1", "a:2.1"] }
"""


@pytest.fixture
def load(tmp_path):
    def load_changed(old="", new=""):
        assert old in TEXT
        (tmp_path / "gridnap.toml").write_text(TEXT.replace(old, new))
        return load_settings(tmp_path / "gridnap.toml")

    return load_changed


def test_a_node_without_outlets_is_told_of_and_is_never_cut(load):
    settings = load()
    group = settings.clusters[0].nodes[0]
    assert group.halt_methods == ("ssh", "redfish")
    assert [(group.cuts_outlets(n), group.wake_methods_of(n)) for n in group.names] == [
        (True, ("pdu", "redfish")),
        (False, ("redfish",)),
    ]
    assert [(finding.problem, finding.nodes) for finding in missing_devices(settings)] == [("no outlet", ("n2",))]


@pytest.mark.parametrize(
    ("old", "new", "address"),
    [
        ("", "", ("n1-bmc", 443, "https", "")),
        ('"redfish"', '"ipmi"', ("n1-bmc", 623)),
        ("{name}-bmc", "HTTP://{name}:8000/redfish/v1/", ("n1", 8000, "http", "")),
        ("{name}-bmc", "https://[::1]/redfish/v1/Systems/{name}", ("::1", 443, "https", "/redfish/v1/Systems/n1")),
    ],
)
def test_the_methods_and_the_address_choose_the_protocol(load, old, new, address):
    settings = load(old, new)
    assert (settings.clusters[0].nodes[0].bmc_of("n1"), shared_devices(settings)) == (address, [])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('["ssh", "redfish", "pdu"]', '["pdu"]', "cut only after a shutdown"),
        ('["pdu", "redfish"]', '["redfish", "pdu"]', 'put "pdu" first in wake'),
        ("wake =", 'sleep_command = "systemctl suspend"\nwake =', "a suspended node must keep its power"),
        ("outlets =", "#", '"pdu" needs outlets'),
        ("bmc = {", "#", "Redfish needs bmc"),
        ('"a:1"', '"b:1"', "no PDU is named b"),
        ('"a:1"', "1", "1 is not an outlet"),
        ('"a:1"', '"a:1.1.1"', 'write "a:7", or "a:1.7"'),
        ('"raritan"', '"custom"', "[pdu.custom]"),
        ("snmp =", "#", "needs a login to switch"),
        ('community_file = "community"', 'community = "hunter2"', "use community_file"),
        ('community_file = "community"', "version = 3", "SNMPv3 needs user"),
        ("{name}-bmc", "https://u:hunter2@bmc", "not a Redfish address"),
        ("[ssh]", '[ssh]\n[[ups]]\nname = "u"\naddress = "::"\noid = "ups.1"', "is not an OID"),
    ],
)
def test_a_bad_setting_gets_a_mend(load, old, new, message):
    with pytest.raises(UsageError) as raised:
        load(old, new)
    assert message in str(raised.value)
    assert "hunter2" not in str(raised.value)
