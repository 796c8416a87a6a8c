"""What a spreadsheet's column holds, told from its heading."""

import re
import unicodedata
from enum import Enum, auto

_BMC = "(bmc|ipmi|ilo|ilom|idrac|drac|imm|xcc|cimc|irmc|oob)"
_ADDRESS = "(ip|ipv4|host|name|dns|fqdn|addr|address|adresse)*"


class Column(Enum):
    PASSWORD = auto()
    OTHER_MAC = auto()
    MAC = auto()
    BMC = auto()
    PERHAPS_BMC = auto()
    BROADCAST = auto()
    NAME = auto()
    OTHER = auto()


# The first that fits a heading, once that is cut down to letters and digits.
_HEADINGS = {
    Column.PASSWORD: ".*(passw|passphrase|pass$|passe$|pwd|pw$|secret|token|kennwort|community|credential).*",
    Column.OTHER_MAC: rf"(?=.*({_BMC}|mgmt|mgt|management|infiniband|^ib|ib\d*$|switch)).*(mac(?!hin)|hwaddr).*",
    Column.MAC: ".*(mac(?!hin|os|ro)|hwaddr|(hardware|ethernet|physical)addr).*|ether",
    Column.BMC: rf"{_ADDRESS}({_BMC}\d?)+(lan|net|network)?{_ADDRESS}(static|dhcp)?",
    Column.PERHAPS_BMC: f"{_ADDRESS}(mgmt|mgt|management){_ADDRESS}|.*(bmc|ipmi|drac).*(ip|addr|host).*",
    Column.BROADCAST: f"{_ADDRESS}(broadcast|bcast){_ADDRESS}",
    Column.NAME: "(node|host|machine|server|computer|device)s?(name)?|name|nom|noeud|fqdn|dnsname",
}


def column_of(heading: str) -> Column:
    plain = re.sub(r"[^a-z0-9]", "", unicodedata.normalize("NFKD", heading).lower())
    return next((kind for kind, pattern in _HEADINGS.items() if re.fullmatch(pattern, plain[:60])), Column.OTHER)
