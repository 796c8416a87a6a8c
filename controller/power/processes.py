"""What a node's processes tell: who is connected to it, and whether it is at work."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

BUSY_CORES = 0.25
FIRST_USER_UID = 1000
_NOBODY_UID = 65534
_TICKS_PER_S = 100  # USER_HZ, in which /proc counts
_SSHD = ("sshd", "sshd-session")
# A tag in brackets, such as [priv], marks the listener, a connection that has not logged in, or the monitor of one.
_TITLE = re.compile(r"sshd[-a-z]*: (\S+?)(@(notty|internal-sftp|pts/\S+|tty\S+))?( |$)")


@dataclass(frozen=True, slots=True)
class Process:
    pid: int
    parent: int
    state: str
    started_s: float  # since the boot
    cpu_s: float  # with that of the children that it has waited for
    name: str

    @property
    def key(self) -> tuple[int, float]:
        return self.pid, self.started_s


@dataclass(frozen=True, slots=True)
class Sample:
    uptime_s: float
    processes: dict[int, Process] = field(default_factory=dict)

    def lineage(self, pid: int) -> Iterator[Process]:
        """The process, its parent, and so on."""
        seen = set()
        while pid in self.processes and pid not in seen:
            seen.add(pid)
            yield self.processes[pid]
            pid = self.processes[pid].parent


@dataclass(frozen=True, slots=True)
class Processes:
    samples: Sequence[Sample]  # a fraction of a second apart; the other fields are of the last
    uids: Mapping[int, int]
    titles: Mapping[int, str]  # of sshd's processes
    ours: frozenset[int]  # the processes that serve gridnap's own connections

    def connected_users(self) -> set[str]:
        last, users = self.samples[-1], set()
        for pid, process in last.processes.items():
            line, title = list(last.lineage(pid)), self.titles.get(pid, "")
            if pid in self.ours:
                continue
            if process.name in _SSHD and (found := _TITLE.match(title)) and " [" not in title:
                users.add(found[1])
            elif [own.name for own in line[:2]] == ["dropbear"] * 2:
                users.add("someone")
        return users

    def users_only(self) -> Sample:
        """What `busy_programs` needs of this look at the next."""
        last = self.samples[-1]
        return Sample(last.uptime_s, {pid: own for pid, own in last.processes.items() if self._is_users(pid)})

    def busy_programs(self, earlier: Sample | None, ignored: Collection[str]) -> list[str]:
        """The busiest first. None unless the node is plainly at work."""
        last = self.samples[-1]
        ignored = {name[:15] for name in ignored}  # as the kernel cuts them

        def counts(pid: int) -> bool:
            # An sshd is charged for the logins that have ended, ours among them.
            is_excused = any(own.pid in self.ours or own.name in ignored for own in last.lineage(pid))
            return not is_excused and last.processes[pid].name not in (*_SSHD, "dropbear")

        for cores in self._cores_now(), self._cores_of_users_since(earlier):
            by_name: dict[str, float] = {}
            for pid in filter(counts, cores):
                name = last.processes[pid].name
                by_name[name] = by_name.get(name, 0.0) + cores[pid]
            if (total := sum(by_name.values())) >= BUSY_CORES:
                names = sorted(by_name, key=by_name.__getitem__, reverse=True)
                return names[:1] + [name for name in names[1:] if by_name[name] >= total / 5]
        return []

    def _cores_now(self) -> dict[int, float]:
        first, last = self.samples[0], self.samples[-1]
        alive = {process.key for process in last.processes.values()}
        before_s: Counter[tuple[int, float]] = Counter()
        for pid, process in first.processes.items():
            # The time of one that has ended is now among its parent's.
            if heir := next((own for own in first.lineage(pid) if own.key in alive), None):
                before_s[heir.key] += round(process.cpu_s * _TICKS_PER_S)
        cores = {}
        for pid, process in last.processes.items():
            if (ticks := round(process.cpu_s * _TICKS_PER_S) - before_s[process.key]) > 0:
                cores[pid] = ticks / _TICKS_PER_S / max(last.uptime_s - first.uptime_s, 0.1)
                # One that never rests and gets little is held back by a disk, a quota or a crowded hypervisor.
                if all(pid in sample.processes and sample.processes[pid].state in "RD" for sample in self.samples):
                    cores[pid] = max(cores[pid], 1.0)
        return cores

    def _cores_of_users_since(self, earlier: Sample | None) -> dict[int, float]:
        """Since that look, or else since each began: a computation may just now be between two steps."""
        last, cores = self.users_only(), {}
        for pid, process in last.processes.items():
            since_s, before_s = process.started_s, 0.0
            if earlier and (known := earlier.processes.get(pid)) and known.key == process.key:
                since_s, before_s = earlier.uptime_s, known.cpu_s
            cores[pid] = max(0.0, process.cpu_s - before_s) / max(last.uptime_s - since_s, 1.0)
        return cores

    def _is_users(self, pid: int) -> bool:
        uid = self.uids.get(pid, 0)
        return uid >= FIRST_USER_UID and uid != _NOBODY_UID


def parse_processes(lines: Sequence[Sequence[str]]) -> Processes:
    """From the words of a survey's lines."""
    samples: list[Sample] = []
    uids, titles, ours = {}, {}, set()
    for words in lines:
        try:
            match words:
                case ["sample", uptime_s]:
                    samples.append(Sample(float(uptime_s)))
                case ["process", pid, parent, state, started, ticks, *name] if samples:
                    times_s = int(started) / _TICKS_PER_S, int(ticks) / _TICKS_PER_S
                    samples[-1].processes[int(pid)] = Process(int(pid), int(parent), state, *times_s, " ".join(name))
                case ["owner", pid, uid]:
                    uids[int(pid)] = int(uid)
                case ["title", pid, *title]:
                    titles[int(pid)] = " ".join(title)
                case ["ours", pid]:
                    ours.add(int(pid))
        except (ValueError, OverflowError):
            continue  # a login's start-up files may print anything
    return Processes(samples, uids, titles, frozenset(ours))
