"""What inventory files say of nodes, each statement with its place."""

import ipaddress
import re
from dataclasses import dataclass, field

from controller.model.findings import Finding
from controller.names import is_host_name
from controller.settings.devices import IPMI_PORT
from controller.settings.values import parse_address, parse_mac
from controller.text import quoted

_SPREADSHEET_NUMBER = re.compile(r"\d([.,]\d+)?e[+-]\d+|\d[.,]\d+e\d+|\d+[.,]\d+|\d{1,3}(,\d{3})+", re.IGNORECASE)
_AS_TEXT = "format the column as text, and enter the MAC again with colons"


class UnknownFormatError(Exception):
    """The file is no inventory at all, which in a folder is no fault."""


@dataclass(frozen=True, slots=True)
class Record:
    place: str  # such as "nodes.csv, line 4"
    name: str
    mac: str = ""
    bmc: tuple[str, ...] = ()  # one BMC: its host name, its IP address, or both
    broadcast: str = ""
    problem: str = ""  # it stops `init` only if this node is wanted


@dataclass(slots=True)
class Inventory:
    records: list[Record] = field(default_factory=list)
    notes: list[Finding] = field(default_factory=list)

    def note(self, problem: str, mend: str = "") -> None:
        self.notes.append(Finding(problem, mend, is_fault=False))

    def add(self, place: str, name: str, mac: str = "", bmc: tuple[str, ...] = (), broadcast: str = "") -> None:
        name = name.lower().removesuffix(".")
        if is_ip_address(name):
            self.note(
                f"{place}: skipped, since {name} is an IP address", "write the node's name, as the engine lists it"
            )
            return
        try:
            if not is_host_name(name):
                raise ValueError(f"{quoted(name)} is not a host name; write one node's name, as the engine lists it")
            self.records.append(Record(place, name, mac and _mac(mac), _bmc(bmc), broadcast and _broadcast(broadcast)))
        except ValueError as error:
            self.refuse(place, name, str(error))

    def refuse(self, place: str, name: str, problem: str) -> None:
        self.records.append(Record(place, name.lower(), problem=problem))


def is_ip_address(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True


def _mac(text: str) -> str:
    # Before parse_mac, which drops dots, and so would take 20000000001.0 for a MAC.
    if _SPREADSHEET_NUMBER.fullmatch(text):
        raise ValueError(f"a spreadsheet has turned the MAC into the number {text}; {_AS_TEXT}")
    if re.fullmatch(r"\d{1,11}", text):
        raise ValueError(f"the MAC {text} is too short, as if a spreadsheet had dropped its leading zeros; {_AS_TEXT}")
    mac = parse_mac(text)
    if mac in ("00:00:00:00:00:00", "ff:ff:ff:ff:ff:ff"):
        raise ValueError(f"no card has the MAC {text}; write the real one, or none")
    return mac


def _bmc(texts: tuple[str, ...]) -> tuple[str, ...]:
    addresses = {_bmc_address(text) for text in texts if text not in ("", "0.0.0.0")}
    if len(addresses) > len({is_ip_address(address) for address in addresses}):
        raise ValueError(f"it has two BMC addresses, {' and '.join(sorted(addresses))}; keep one")
    return tuple(sorted(addresses, key=is_ip_address))


def _bmc_address(text: str) -> str:
    if ":" in text and is_ip_address(text):
        return f"[{text.lower()}]"
    if "@" in text:  # what stands before it may be a password, so it is not shown
        raise ValueError("the BMC's address has a login in it; write only its host name or IP address")
    if text.lower() in ("yes", "no", "y", "n", "x", "true", "false", "on", "off", "ok", "enabled", "disabled"):
        raise ValueError(f"{text!r} is not a BMC's address; give the column another heading, or the addresses")
    try:
        host = parse_address(text, IPMI_PORT).host
    except ValueError:
        host = ""
    looks_like_mac = re.fullmatch(r"([0-9a-f]{2}-){5}[0-9a-f]{2}|([0-9a-f]{4}\.){2}[0-9a-f]{4}", host.lower())
    if not is_ip_address(host) and (looks_like_mac or not is_host_name(host) or host.replace(".", "").isdigit()):
        raise ValueError(f"{text!r} is not a BMC's address; write a host name, or an IP address such as 192.0.2.7")
    return text.lower()


def _broadcast(text: str) -> str:
    try:
        return str(ipaddress.IPv4Address(text))
    except ValueError:
        raise ValueError(f"{text!r} is not a broadcast address; write one such as 192.0.2.255") from None
