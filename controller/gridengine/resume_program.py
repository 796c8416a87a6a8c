"""The program that an engine runs for its sleepers: Slurm's ResumeProgram, or OAR's wake hook.

Slurm gives any job its nodes while they sleep, and OAR a reservation. Both end the job if they never boot.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from controller.gridengine.oar.commands import Commands
from controller.gridengine.oar.config import HOOK_LINE, HOOK_PATH, HOOK_USER, LEAD_SETTING, ROUND_INTERVAL_S, WAKE_HOOK
from controller.gridengine.oar.lease import add_admission_rule
from controller.gridengine.oar.state import ClusterState as OarState
from controller.gridengine.slurm.config import NUDGE_PATH, NUDGE_PROGRAM
from controller.gridengine.slurm.state import ClusterState
from controller.model.snapshot import Snapshot, Standby
from controller.settings.schema import ClusterSettings, SshSettings


class ResumeProgram(NamedTuple):
    engine: str
    title: str
    words: tuple[str, ...]
    user: str
    host: str  # where it is run, unless a backup controller has taken over
    environment: Mapping[str, str]  # all that it can count on
    setting: str
    set_up: str  # how to make it gridnap's
    otherwise: str  # what follows if it cannot wake
    lead_s: float = math.inf  # the longest boot for which it is run early enough
    why_not_nudge: str = "is not gridnap's nudge"

    @property
    def is_nudge(self) -> bool:
        name = self.words[0].rpartition("/")[2] if self.words else ""
        return name == NUDGE_PROGRAM or (name, *self.words[1:2]) == ("gridnap", "nudge")


def has_resume_program(cluster: ClusterSettings) -> bool:
    return cluster.engine in ("slurm", "oar")


def resume_program_of(snapshot: Snapshot | None) -> ResumeProgram | None:
    if state := _oar_state(snapshot):
        hook = ResumeProgram(
            engine="OAR",
            title="wake hook",
            words=tuple(state.config.wake_hook.split()),
            user=HOOK_USER,
            host=state.config.host,
            environment={"PATH": HOOK_PATH},
            setting=WAKE_HOOK,
            set_up=f"in oar.conf write {HOOK_LINE}",
            otherwise="jobs wait for the daemon while it is stopped, and new reservations get no sleeper",
            lead_s=state.config.hook_lead_s - ROUND_INTERVAL_S,
        )
        if state.config.major_version < 3:
            return hook
        return hook._replace(words=(), set_up="", why_not_nudge="does not work in OAR 3")
    if snapshot is None or not isinstance(snapshot.detail, ClusterState):
        return None
    config = snapshot.detail.config
    return ResumeProgram(
        engine="Slurm",
        title="ResumeProgram",
        words=(config.resume_program,),
        user=config.slurm_user,
        host=config.primary_controller,
        environment={"SLURM_CONF": config.file},
        setting="ResumeProgram",
        set_up=f"in slurm.conf write ResumeProgram={NUDGE_PATH}",
        otherwise="jobs wait for the daemon while it is stopped",
    )


def longer_lead(boot_s: float) -> str:
    """The mend for a program whose `lead_s` is too short."""
    return f'in oar.conf write {LEAD_SETTING}="{max(math.ceil(boot_s) + ROUND_INTERVAL_S, 600)}"'


def undrained_sleepers(snapshot: Snapshot | None) -> set[str]:
    """Those that the engine gives jobs, or will once it counts them as powered down."""
    if snapshot and _oar_state(snapshot):
        return {name for name in reservable_sleepers(snapshot) if snapshot.nodes[name].open_queues}
    if snapshot is None or not isinstance(snapshot.detail, ClusterState):
        return set()
    return {
        name
        for name, node in snapshot.detail.listed.items()
        if (standby := node.standby()) is not Standby.NO and not node.why_disabled()
        # Slurm clears our drain as it begins the power-down.
        if not node.states & {"DRAIN", "DOWN"} or (standby is Standby.PENDING and node.is_our_drain())
    }


def reservable_sleepers(snapshot: Snapshot | None) -> set[str]:
    """Ours in OAR, where a reservation may have even those that we have closed."""
    nodes = snapshot.nodes if snapshot and _oar_state(snapshot) else {}
    return {n for n, seen in nodes.items() if seen.standby is not Standby.NO and not seen.disabled}


def due_sleepers(snapshot: Snapshot | None) -> set[str]:
    """Those for which OAR runs its hook."""
    if not (snapshot and (state := _oar_state(snapshot))):
        return set()
    until_epoch_s = state.epoch_s + state.config.hook_lead_s
    starts = (start for job in snapshot.jobs if job.booking for start in job.booking.starts_epoch_s.items())
    return reservable_sleepers(snapshot) & {node for node, start_epoch_s in starts if start_epoch_s <= until_epoch_s}


def reserved_sleepers(snapshot: Snapshot | None) -> set[str]:
    if not (snapshot and (state := _oar_state(snapshot))):
        return set()
    reservations = {job.id for job in state.jobs if job.is_reservation}
    bookings = (job.booking for job in snapshot.jobs if job.booking and job.id in reservations)
    reserved = {node for booking in bookings for node in booking.starts_epoch_s}
    return reservable_sleepers(snapshot) & reserved.union(state.nodes_of(state.reserved_hosts))


def keep_reservations_off_closed_sleepers(cluster: ClusterSettings, ssh: SshSettings | None) -> None:
    add_admission_rule(Commands(cluster, ssh))


def _oar_state(snapshot: Snapshot | None) -> OarState | None:
    state = snapshot and snapshot.detail
    return state if isinstance(state, OarState) else None
