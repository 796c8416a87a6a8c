"""Which systems of a Redfish service are nodes, and which of its chassis hold one node alone."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from controller.errors import GridnapError, NoAnswerError
from controller.model.api import Document
from controller.power.redfish_http import ROOT, Client, at, link_at, links_at

# By ChassisType, from the inside out. Any type that is not named here is taken for a server's.
_BLADE, _SERVER, _UNTYPED, _ENCLOSURE, _PART, _ROOM = range(6)
_RANKS = {
    **dict.fromkeys(("Blade", "Sled", "Cartridge"), _BLADE),
    **dict.fromkeys(("Other", "None"), _UNTYPED),
    **dict.fromkeys(("Enclosure", "Shelf", "Drawer"), _ENCLOSURE),
    **dict.fromkeys(("Card", "Module", "Component", "Zone", "Expansion", "Sidecar", "StorageEnclosure"), _PART),
    **dict.fromkeys(("Rack", "RackGroup", "Row", "Pod", "ImmersionTank", "HeatExchanger", "PowerStrip"), _ROOM),
}


@dataclass
class Pages:
    """Fetches each resource once. One that is missing or broken reads as empty, so that it costs only itself."""

    client: Client
    known: dict[str, Document] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)
    awaited: str = ""  # the link that was asked for last

    def get(self, link: str) -> Document:
        if link and link not in self.known:
            self.awaited = link
            try:
                self.known[link] = self.client.find(link) or {}
            except NoAnswerError:
                raise
            except GridnapError as error:
                self.known[link], self.errors[link] = {}, str(error)
        return self.known.get(link, {})

    def part(self, parent: Document, key: str) -> Document:
        return self.get(link_at(parent, key))

    def members(self, link: str) -> list[str]:
        return self.client.members(self.get(link))

    def of_root(self, key: str) -> list[str]:
        return self.members(link_at(self.get(ROOT), key) or ROOT + key)


@dataclass(frozen=True)
class Chassis:
    document: Document
    is_part: bool  # such as a board, whose draw may or may not be the node's
    has_own_supplies: bool  # a blade lists those of its enclosure
    is_linked: bool  # by the system itself


def nodes_among(systems: dict[str, Document]) -> list[str]:
    """Without the parts of a node, such as a GPU board or a DPU. A system that tells nothing may be a node."""
    known = {link: system for link, system in systems.items() if system and at(system, "Status", "State") != "Absent"}
    nodes = [link for link, system in known.items() if system.get("SystemType") not in ("DPU", "Virtual", "OS")]
    # One BMC describes its nodes alike, so what lacks that which another system has is no node.
    for sign in (("Boot",), ("Actions", "#ComputerSystem.Reset")):
        nodes = [link for link in nodes if at(known[link], "Bios") or at(known[link], *sign)] or nodes
    return [link for link in systems if link in (nodes or known) or link not in known]


def own_chassis(pages: Pages, system_link: str) -> Iterator[list[Chassis]]:
    """In groups, the likeliest first. The later ones take more requests."""
    layout = _Layout(pages, system_link)
    linked = layout.unshared(layout.linked)
    first = [link for link in layout.innermost(linked) if layout.rank(link) < _ENCLOSURE]
    yield from ([layout.describe(link)] for link in first)
    own = layout.all_own()
    whole = layout.innermost(own)
    if named := [link for link in whole if link in linked]:
        yield from ([layout.describe(link)] for link in named if link not in first)
        whole = [link for link in whole if link not in named]
    if not (whole and layout.rank(whole[0]) == _BLADE and len(whole) + len(named) > 1):  # or they are other nodes
        yield [layout.describe(link) for link in whole]
    around = [] if layout.innermost(own) else layout.server_around(own)
    yield [layout.describe(link, is_alone=len(own + around) == 1) for link in own if layout.rank(link) == _PART]
    yield [layout.describe(link) for link in around]


class _Layout:
    def __init__(self, pages: Pages, system_link: str) -> None:
        self._pages, self._link, self._system = pages, system_link, pages.get(system_link)
        self._systems = {link: pages.get(link) for link in pages.of_root("Systems") if not _among(link, [system_link])}
        nodes = nodes_among({system_link: self._system, **self._systems})
        self._others = [link for link in nodes if link != system_link]
        self._free: list[str] = []  # chassis that name no system
        self._contents: list[str] = []
        self.linked = links_at(self._system, "Links", "Chassis")

    def rank(self, link: str) -> int:
        rank = _RANKS.get(self._type(link), _SERVER)
        if link in self._contents and rank != _BLADE:
            return _PART
        return _ENCLOSURE if rank == _SERVER and any(map(self._is_blade, self._inside(link))) else rank

    def _type(self, link: str) -> str:
        return str(self._pages.get(link).get("ChassisType"))

    def _inside(self, link: str) -> list[str]:
        return links_at(self._pages.get(link), "Links", "Contains")

    def _is_blade(self, link: str) -> bool:
        """A sled with no system may hold a server's disks."""
        return self._type(link) == "Blade" or (_RANKS.get(self._type(link)) == _BLADE and bool(self._systems_in(link)))

    def innermost(self, links: list[str]) -> list[str]:
        """An enclosure may name only the node that the BMC knows, and yet feed more."""
        best = min(map(self.rank, links), default=_PART)
        ranks = (_UNTYPED, _ENCLOSURE) if best == _UNTYPED else (best,)
        return [link for link in links if self.rank(link) in ranks and best < _PART]

    def describe(self, link: str, *, is_alone: bool = False) -> Chassis:
        is_part = self.rank(link) == _PART and not is_alone
        return Chassis(self._pages.get(link), is_part, self.rank(link) not in (_BLADE, _PART), link in self.linked)

    def unshared(self, links: list[str]) -> list[str]:
        theirs = [link for other in self._others for link in links_at(self._systems[other], "Links", "Chassis")]
        no_others = [self._link, *(link for link in self._systems if link not in self._others)]
        return [
            link
            for link in links
            if self._pages.get(link)
            and not _among(link, theirs)
            and all(_among(system, no_others) for system in self._systems_in(link))
            and not self._holds_its_like(link)
            and not self._is_box_around_module(link)
        ]

    def _is_box_around_module(self, link: str) -> bool:
        """A system that names both is the module, and its BMC may not know of the others in the box."""
        is_box = _RANKS.get(self._type(link)) == _ENCLOSURE and _among(link, self.linked)
        return is_box and any(self._type(one) in ("Module", "Card") for one in self.linked)

    def _holds_its_like(self, link: str) -> bool:
        """Where each node has its own BMC, the others in the box show only as chassis like its own."""
        inside = self._inside(link)
        own = [self._kind(one) for one in inside if _among(one, self.linked)]
        return bool(own) and any(self._kind(one) in own for one in inside if not _among(one, self.linked))

    def _kind(self, link: str) -> tuple[object, object]:
        return self._pages.get(link).get("ChassisType"), self._pages.get(link).get("Model")

    def all_own(self) -> list[str]:
        rest = [link for link in self._pages.of_root("Chassis") if not _among(link, self.linked)]
        own = self.unshared(self.linked + [link for link in rest if _among(self._link, self._systems_in(link))])
        free = self._free = self.unshared([link for link in rest if not self._systems_in(link)])
        if not own and not any(map(self._pages.get, self.linked)):
            own = self._without_links(free)
        for outer in own:  # which grows
            inside = self._inside(outer)
            for link in free:
                container = link_at(self._pages.get(link), "Links", "ContainedBy")
                if link not in own and (_among(link, inside) or _among(container, [outer])):
                    own.append(link)
                    self._contents.append(link)
        return own

    def server_around(self, parts: list[str]) -> list[str]:
        """Where the system is tied to a board alone."""
        servers = [link for link in self.innermost(self._free) if self.rank(link) < _ENCLOSURE]
        containers = [link_at(self._pages.get(part), "Links", "ContainedBy") for part in parts]
        servers = [link for link in servers if _among(link, containers)] or servers
        return servers if parts and len(servers) == 1 and not self._others else []

    def _without_links(self, free: list[str]) -> list[str]:
        """Some services link nothing, and give each system's chassis the system's id."""
        by_id = {id_of(link): link for link in free if self.rank(link) not in (_ENCLOSURE, _ROOM)}
        if all(id_of(link) in by_id for link in (self._link, *self._others)):
            return [by_id[id_of(self._link)]]
        likely = self.innermost(free) or free
        return likely if len(likely) == 1 and not self._others else []

    def _systems_in(self, link: str) -> list[str]:
        return links_at(self._pages.get(link), "Links", "ComputerSystems")


def _among(link: str, links: Sequence[str]) -> bool:
    """A service may write one path with and without a last slash, and in either case."""
    return link.rstrip("/").lower() in (other.rstrip("/").lower() for other in links)


def id_of(link: str) -> str:
    return link.rstrip("/").rpartition("/")[2].lower()
