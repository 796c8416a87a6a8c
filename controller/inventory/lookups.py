"""What this host's resolver and routes say of the addresses that were found."""

import itertools
import re
import socket
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from ipaddress import IPv4Address, IPv4Interface

from controller.inventory.records import is_ip_address
from controller.names import is_host_name
from controller.settings.devices import IPMI_PORT
from controller.settings.values import parse_address

LOOKUPS_AT_ONCE = 32
# Where reverse lookups time out, one for each node would take hours.
SAMPLED_BMCS = 3


def pattern_of(address: str, node: str) -> str:
    """Such as "{name}-bmc"; empty if the node's name is not part of the address."""
    pattern, count = re.subn(rf"(?<!\d){re.escape(node)}(?!\d)", "{name}", address, count=1, flags=re.IGNORECASE)
    return pattern if count else ""


def leads_to(address: str, ip_address: str) -> bool:
    host = parse_address(address, IPMI_PORT).host
    try:
        return ip_address in ([host] if is_ip_address(host) else socket.gethostbyname_ex(host)[2])
    except (OSError, UnicodeError):
        return False


def bmc_names(ip_addresses: Mapping[str, str]) -> dict[str, str]:
    """For each node whose BMC has one, a host name made from the node's."""
    patterns = {
        pattern
        for node, ip_address in itertools.islice(ip_addresses.items(), SAMPLED_BMCS)
        for name in _names_of(ip_address)
        if (pattern := pattern_of(name, node))
    }

    def name_of(node: str) -> str:
        names = (pattern.replace("{name}", node) for pattern in sorted(patterns, key=lambda text: (len(text), text)))
        return next((name for name in names if leads_to(name, ip_addresses[node])), "")

    with ThreadPoolExecutor(LOOKUPS_AT_ONCE) as pool:
        return {node: name for node, name in zip(ip_addresses, pool.map(name_of, ip_addresses), strict=True) if name}


def _names_of(ip_address: str) -> list[str]:
    try:
        name, aliases, _ = socket.gethostbyaddr(ip_address)
    except (OSError, UnicodeError):
        return []
    return [one for one in (name, *aliases) if is_host_name(one)]


def is_on_own_subnet(address: IPv4Interface) -> bool:
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as route:
        try:
            route.connect((str(address.ip), 9))  # picks a route; sends nothing
        except OSError:
            return False
        return IPv4Address(route.getsockname()[0]) in address.network
