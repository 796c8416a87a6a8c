"""Faults in how nodes are tied to MACs, BMCs and outlets. They do not stop the daemon, only those nodes' sleep."""

from collections import defaultdict

from controller.model.findings import Finding
from controller.settings.devices import RedfishAddress
from controller.settings.schema import Settings


def shared_devices(settings: Settings) -> list[Finding]:
    owners: dict[str, list[str]] = defaultdict(list)
    for cluster in settings.clusters:
        for node, group in cluster.groups.items():
            if mac := group.mac_of(node):
                owners[f"the MAC {mac}"].append(node)
            if bmc := group.bmc_of(node):
                system_path = bmc.system_path if isinstance(bmc, RedfishAddress) else ""
                owners[f"the BMC {bmc.host.lower()}:{bmc.port}{system_path}"].append(node)
    return _shared(owners) + shared_outlets(settings)


def shared_outlets(settings: Settings) -> list[Finding]:
    pdus = {pdu.name: pdu for pdu in settings.pdus}
    owners: dict[str, list[str]] = defaultdict(list)
    for cluster in settings.clusters:
        for node, group in cluster.groups.items():
            for outlet in group.outlets_of(node):
                pdu = pdus[outlet.pdu]  # by address, as one PDU may stand under two names
                host, port = pdu.address
                owners[f"the outlet {pdu.index_of(outlet)} of {host.lower()}:{port}"].append(node)
    return _shared(owners)


def _shared(owners: dict[str, list[str]]) -> list[Finding]:
    return [
        Finding(f"{device} is given to more than one node", "give each node its own", tuple(nodes))
        if len(set(nodes)) > 1
        else Finding(f"{device} is listed twice", "list it once", (nodes[0],))
        for device, nodes in owners.items()
        if len(nodes) > 1
    ]


def missing_devices(settings: Settings) -> list[Finding]:
    findings = []
    for cluster in settings.clusters:
        for group in cluster.nodes:
            if "wol" in group.wake and (bare := tuple(n for n in group.names if not group.mac_of(n))):
                mend = "add each to the group's `mac` table; `ip link` on the node shows its card's address"
                findings.append(Finding("wake-on-LAN has no MAC address", mend, bare))
            if group.bmc and (bare := tuple(n for n in group.names if not group.bmc_of(n))):
                findings.append(Finding("no BMC address", "add it to bmc.address", bare))
            if "pdu" in group.wake and (bare := tuple(n for n in group.names if not group.outlets_of(n))):
                findings.append(Finding("no outlet", f'add outlets."{bare[0]}" = "PDU:NUMBER"', bare))
    return findings
