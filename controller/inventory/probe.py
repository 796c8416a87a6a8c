"""Asks nodes over SSH for their network and their BMC. It only reads."""

import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from controller.errors import GridnapError
from controller.inventory.network import Network, parse_network
from controller.inventory.records import is_ip_address
from controller.runner.remote import open_shell
from controller.settings.schema import SshSettings

NODES_AT_ONCE = 32
# sshd begins to drop logins when ten are under way (MaxStartups), and all of ours would pass through one.
NODES_AT_ONCE_BY_JUMP = 8
TIMEOUT_S = 90.0
# Each tool is optional; "end" proves that the whole script ran. One line with no `!`, as the login shell may be csh.
# Of the BMC's settings only the address leaves the node: the others include its SNMP community.
SCRIPT = " ".join(
    r"""
    PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin; LC_ALL=C; export PATH LC_ALL;
    echo; echo "connection $SSH_CONNECTION";
    ip -d -o link 2>/dev/null | sed "s/^/link /";
    ip -o addr 2>/dev/null | sed "s/^/address /";
    if command -v ethtool >/dev/null; then
        for card in $(ip -o link 2>/dev/null | sed -n "s/^[0-9]*: \([^:@]*\).* link.ether .*/\1/p"); do
            { ethtool "$card"; ethtool -P "$card"; } 2>&1 | while read -r line; do echo "ethtool $card $line"; done;
        done;
    fi;
    limit=; if command -v timeout >/dev/null; then limit="timeout 5"; fi;
    if command -v ipmitool >/dev/null; then
        for channel in 1 2 3 4 5 6 7 8 9 10 11; do
            said=$($limit ipmitool lan print $channel 2>&1); status=$?;
            address=$(echo "$said" | sed -n "s/^IP Address *: *//p");
            case "$address" in "") ;; 0.0.0.0) echo "bmc-problem unset";; *) echo "bmc $address"; break;; esac;
            case "$status $said" in
                124*) echo "bmc-problem slow"; break;;
                *"Could not open device"*) echo "bmc-problem closed"; break;;
            esac;
        done;
    else echo "bmc-problem missing"; fi;
    echo end
    """.split()  # noqa: SIM905
)
_WHY_NO_BMC = {
    "missing": "ipmitool is not installed",
    "closed": "ipmitool cannot open a BMC, which takes root and the ipmi_devintf module",
    "slow": "its BMC did not answer ipmitool",
    "unset": "its BMC has the address 0.0.0.0",
}


@dataclass(frozen=True, slots=True)
class Answer:
    network: Network
    bmc: str
    why_no_bmc: str


def ask_nodes(ssh: SshSettings, nodes: Sequence[str]) -> dict[str, Answer | str]:
    """For each node its answer, or why there is none."""

    def ask(node: str) -> Answer | str:
        try:
            result = open_shell(ssh, node).run(["sh", "-c", SCRIPT], TIMEOUT_S)
        except GridnapError as error:
            return _without_host(str(error), node)
        if "end" not in result.text.splitlines():
            return f"the questions over SSH were cut short with {result.complaint}"
        return parse_answer(result.text)

    with ThreadPoolExecutor(NODES_AT_ONCE_BY_JUMP if ssh.jump else NODES_AT_ONCE) as pool:
        return dict(zip(nodes, pool.map(ask, nodes), strict=True))


def parse_answer(text: str) -> Answer:
    def said(kind: str) -> list[str]:
        return re.findall(rf"^{kind} (.*)", text, re.MULTILINE)

    network = parse_network("".join(said("connection")[-1:]), said("link"), said("address"), said("ethtool"))
    bmc = next(filter(is_ip_address, map(str.strip, said("bmc"))), "")
    why_no_bmc = _WHY_NO_BMC.get("".join(said("bmc-problem")[-1:]), "ipmitool shows no LAN channel")
    return Answer(network, bmc, "" if bmc else why_no_bmc)


def _without_host(problem: str, node: str) -> str:
    """So that a cause that a thousand nodes share is told once."""
    problem = re.sub(r"\[Errno \w+\] | on [\d.]+$", "", re.sub(rf"SSH to {re.escape(node)}(?=[ :])", "SSH", problem))
    return re.sub(rf"(?<![\w./-]){re.escape(node)}(?![\w./-])", "the node", problem)
