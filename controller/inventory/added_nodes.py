"""The steps of `init --update`: find the nodes that the settings lack, ask them, and add them to the file."""

import dataclasses
import difflib
import itertools
import tomllib
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from controller.errors import GridnapError, UsageError
from controller.gridengine.registry import open_engine
from controller.inventory import plan as planning
from controller.inventory.files import read_inventory
from controller.inventory.first_settings import describe_plan
from controller.inventory.like_groups import Fit, Like, find_like
from controller.inventory.node_plan import NodePlan, in_counting_order
from controller.inventory.plan import Plan
from controller.inventory.records import Inventory, match_records, nodes_named
from controller.inventory.request import Request, check_request
from controller.inventory.settings_file import group_lines, groups_of
from controller.model.snapshot import EngineNode
from controller.names import HostIndex, fold
from controller.settings.editing import SettingsFile
from controller.settings.loading import explain
from controller.settings.schema import ClusterSettings, Settings
from controller.settings.statements import Place
from controller.settings.unlisted import unlisted_nodes, why_never_switched
from controller.settings.wiring import missing_devices, shared_devices

OtherDaemons = Callable[[Settings, ClusterSettings], Mapping[str, object]]  # by node, the daemon that has claimed it


class Update:
    def __init__(self, request: Request, path: Path, other_daemons: OtherDaemons, tell: Callable[[str], None]) -> None:
        self._file = SettingsFile(path)
        self._settings, self._other_daemons, self._tell = self._file.settings, other_daemons, tell
        self._request = dataclasses.replace(request, engine=self._settings.clusters[0].engine)
        self._plan = Plan(self._settings.clusters[0].engine, {})

    def run(self, only_cluster: str, document: dict[str, Any], *, saves: bool) -> None:
        """Fills in the document as it goes, so that a failure still tells what was found."""
        file, plan = self._file, self._plan
        if saves:
            file.require_writable()
        check_request(self._request)
        only_cluster, inventory = self._settings.known_cluster(only_cluster), read_inventory(self._request.inventory)
        clusters = [own for own in self._settings.clusters if only_cluster in ("", own.name)]
        seen = {own.name: self._read_engine(own) for own in clusters}
        wanted = self._wanted(clusters, seen, inventory)
        known = {*_names_in(self._settings), *itertools.chain(*seen.values())}
        new = set(itertools.chain(*wanted.values()))
        records = match_records(inventory, known | new, new)
        plan.notes += inventory.notes
        for own in clusters:
            self._add(own, [NodePlan(name, records.get(name, [])) for name in wanted[own.name]], seen[own.name])
        plan.merge_findings()
        document |= describe_plan(plan) | {"engine": clusters[0].engine}
        if plan.switched:
            self._verify()
        elif any(finding.is_fault for finding in plan.omissions):
            raise GridnapError("no new node can be both put to sleep and woken, so the settings are unchanged")
        old_lines, new_lines = file.old_text.splitlines(), file.text.splitlines()
        difference = difflib.unified_diff(old_lines, new_lines, str(file.path), f"{file.path} (new)", lineterm="")
        document |= {"settings": file.text, "difference": "\n".join(difference)}
        if saves and plan.switched:
            backup = file.save(keeps_copy=True)
            document |= {"path": str(file.path.absolute()), "backup": str(backup)}

    def _read_engine(self, cluster: ClusterSettings) -> Mapping[str, EngineNode]:
        try:
            return {} if self._request.is_offline else open_engine(cluster, self._settings.ssh_of(cluster)).read().nodes
        except GridnapError as error:
            raise GridnapError(f"{cluster.name}: the engine cannot be read: {error}") from None

    def _wanted(
        self, clusters: list[ClusterSettings], seen: Mapping[str, Mapping[str, EngineNode]], inventory: Inventory
    ) -> dict[str, list[str]]:
        """By cluster. Whoever names a node with --nodes means it, even if it is in `leave_out`."""
        settings, request = self._settings, self._request
        listed = {own.name: nodes_named(inventory) if request.is_offline else list(seen[own.name]) for own in clusters}
        in_range = set(planning.within_range(self._plan, request, sorted(set(itertools.chain(*listed.values())))))
        lacking = {}
        for own in clusters:
            if request.nodes is not None or request.is_offline:
                left_out = own.left_out if request.nodes is None else HostIndex(())
                names = [n for n in listed[own.name] if not (settings.node_index.find(n) or left_out.find(n))]
            else:
                names = unlisted_nodes(settings, own, seen[own.name])
            lacking[own.name] = sorted(in_range.intersection(names), key=in_counting_order)
        counts, wanted = Counter(itertools.chain(*lacking.values())), defaultdict[str, list[str]](list)
        for name in (name for name, count in counts.items() if count > 1):
            self._leave_out(NodePlan(name), "it could belong to more than one cluster", "choose one with --name")
        for own in clusters:
            holders = self._other_daemons(settings, own) if lacking[own.name] and not request.is_offline else {}
            claimed = HostIndex(holders)
            for name in (name for name in lacking[own.name] if counts[name] == 1):
                cause = why_never_switched(name, seen[own.name].get(name), own.master, settings.ssh_of(own))
                if cause := cause or (f"{holders[host]} has claimed it" if (host := claimed.find(name)) else ""):
                    self._leave_out(NodePlan(name), cause, is_fault=False)
                else:
                    wanted[own.name].append(name)
        return wanted

    def _leave_out(self, node: NodePlan, cause: str, mend: str = "", *, is_fault: bool = True) -> None:
        self._plan.nodes.append(node)
        self._plan.leave_out(node, cause, mend, is_fault=is_fault)

    def _add(self, cluster: ClusterSettings, nodes: list[NodePlan], seen: Mapping[str, EngineNode]) -> None:
        ssh, places = self._settings.ssh_of(cluster), self._places(cluster)
        if ssh and not self._request.is_offline:
            planning.ask_nodes(ssh, nodes, seen, self._tell)
        planning.drop_shared_devices(nodes, self._settings)
        likes = [Like(at, group, self._file.at(places[at]), seen) for at, group in enumerate(cluster.nodes)]
        alike: dict[tuple[int, bool, str], list[tuple[NodePlan, Fit]]] = defaultdict(list)
        unlike = []
        for node in nodes:
            if node.name in seen and not (seen[node.name].responding or node.records or self._request.nodes):
                self._leave_out(node, "the engine has it as down", "start it, or name it with --nodes")
            elif found := find_like(likes, node):
                like, fit = found
                self._take(node, fit)
                alike[like.index, fit.is_other_hardware, repr(fit.table)].append((node, fit))
            else:
                unlike.append(node)
        tables = [self._join(places[at], likes[at], members) for (at, _, _), members in alike.items()]
        for table in (*filter(None, tables), *self._first_of_their_kind(cluster, unlike)):
            self._file.add_table(self._nodes_place(cluster), table)

    def _nodes_place(self, cluster: ClusterSettings) -> Place:
        """A file may have a single table where a list of them could stand."""
        is_list = isinstance(self._file.at(("cluster",)), list)
        return "cluster", *[self._settings.clusters.index(cluster)] * is_list, "nodes"

    def _places(self, cluster: ClusterSettings) -> list[Place]:
        place = self._nodes_place(cluster)
        return [(*place, at) for at in range(len(cluster.nodes))] if isinstance(self._file.at(place), list) else [place]

    def _take(self, node: NodePlan, fit: Fit) -> None:
        plan = self._plan
        node.sleep, node.wake = fit.sleep, fit.wake
        plan.nodes.append(node)
        if fit.mac and not node.wakes_on_lan:
            node.tell(f"{node.why_no_mac}, so it may not wake", "give it another way to wake", is_fault=True)
        used = {"mac": fit.mac, "wol_from": fit.mac and "wol_from" not in fit.table, "bmc": "bmc" in fit.table}
        plan.notes += [finding for about, finding in node.findings if used[about]]
        for problem, mend in fit.remarks:
            plan.note(problem, mend, [node.name])
        if node.why_no_answer:
            plan.note(f"added untested, since {node.why_no_answer}", "`gridnap check` tests it", [node.name])

    def _tell_of_limits(self, like: Like, names: list[str]) -> None:
        """Only a person knows how a new node is cabled, and where it stands."""
        settings, own = self._settings, HostIndex(like.group.names)
        for kind, tables in ("circuit", settings.circuits), ("sensor", settings.sensors), ("ups", settings.upses):
            for table in tables:
                if any(map(own.find, table.nodes or ())):
                    problem = f"not under the {kind} {table.name}, which has nodes of {like.group.label}"
                    self._plan.note(problem, "if it belongs there, add it to that table's `nodes`", names)

    def _join(self, place: Place, like: Like, members: list[tuple[NodePlan, Fit]]) -> dict[str, Any] | None:
        """Adds them to their like's table if all of it holds for them. Otherwise returns a table of their own."""
        file, table, names = self._file, members[0][1].table, [node.name for node, _ in members]
        self._tell_of_limits(like, names)
        macs = {node.name: fit.mac for node, fit in members if fit.mac}
        bmcs = {node.name: fit.bmc for node, fit in members if fit.bmc}
        if table != like.shared or (macs and "mac" not in like.written) or members[0][1].is_other_hardware:
            own_bmc = {"bmc": table["bmc"] | {"address": bmcs}} if bmcs else {}
            return {"names": fold(names), **table, **own_bmc, **({"mac": macs} if macs else {})}
        if isinstance(written := like.written["names"], list):
            file.append((*place, "names"), fold(names))
        else:  # a `!` tells what is left out on purpose, so it stays
            whole = f"{written.rstrip(', ')},{fold(names)}" if "!" in written else fold([*like.group.names, *names])
            file.set((*place, "names"), whole)
        if macs:
            file.add_keys((*place, "mac"), macs)
        if bmcs:
            file.add_keys((*place, "bmc", "address"), bmcs)
        return None

    def _first_of_their_kind(self, cluster: ClusterSettings, nodes: list[NodePlan]) -> list[dict[str, Any]]:
        """As a first `init` would write them."""
        ssh = self._settings.ssh_of(cluster)
        keys = {key: getattr(ssh, key) for key in ssh.model_fields_set & {"user", "client"}} if ssh else None
        request = dataclasses.replace(self._request, ssh_keys=keys)
        planning.choose_methods(self._plan, request, nodes)
        groups = groups_of([node for node in nodes if not node.left_out])
        for group in groups:
            problem = "no group's ways of switching fit it, so it has a group of its own"
            self._plan.note(problem, "look its sleep_command over", [node.name for node in group])
        return [tomllib.loads("\n".join(group_lines(request, group)))["cluster"]["nodes"][0] for group in groups]

    def _verify(self) -> None:
        try:
            new = Settings.model_validate(self._file.document, context={"path": self._file.path})
        except ValidationError as error:
            raise UsageError(f"the new settings would not load: {explain(error.errors()[0])}") from None
        added = set(self._plan.switched)
        if astray := _names_in(new) ^ (_names_in(self._settings) | added):
            raise UsageError(f"these names do not fold into a range: {', '.join(sorted(astray))}; narrow --nodes")
        for finding in (*shared_devices(new), *missing_devices(new)):
            if not added.isdisjoint(finding.nodes):
                raise UsageError(f"{fold(finding.nodes)}: {finding.problem}, so the settings are unchanged")


def _names_in(settings: Settings) -> set[str]:
    return {name for cluster in settings.clusters for name in cluster.groups}
