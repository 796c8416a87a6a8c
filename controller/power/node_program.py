"""Calls the sh program `gridnap-node` on a host: our own copy, or the one that the host forces on our key."""

import functools
import re
from dataclasses import dataclass
from importlib import resources

from controller.errors import GridnapError, NoAnswerError
from controller.model.actions import Login
from controller.power.bmc import NodeIds
from controller.power.processes import Processes, parse_processes
from controller.runner.local import Result
from controller.runner.remote import SshShell

# As in the program. An installed one of another number refuses even what a wake needs, so add to its answers instead.
PROTOCOL = 1
TIMEOUT_S = 20.0
LOGIN_TIMEOUT_S = 15.0
MAX_NAMES = 20  # in a reason
_GREETING = b"\ngridnap-node answers\n"
# Any other failure shows a living kernel, or lies with a jump host or with us.
_SILENCE = re.compile(r"^SSH to \S+ failed: .*(no answer in time$|No route to host|Host is down|timed out)")


class RefusedError(GridnapError):
    """The host let us in, but does not let us do this."""


class OutdatedError(RefusedError):
    """The node forces an earlier release's program on our key."""


@dataclass(frozen=True, slots=True)
class Survey:
    veto: str
    processes: Processes
    ids: NodeIds
    macs: frozenset[str]
    own_macs: dict[str, str]  # by interface; the permanent one, where a bond has changed it

    def cards_with(self, mac: str | None) -> list[str]:
        return [card for card, own in self.own_macs.items() if own == mac]


def ask(shell: SshShell, verb: str, *values: str, timeout_s: float = TIMEOUT_S) -> Result:
    """The result is the verb's own: a refusal, or a forced command that is not ours, raises whatever its status."""
    words = [f"GRIDNAP_NODE={PROTOCOL}", "sh", "-s", verb, *map(_plain_word, values)]
    result = shell.run(words, timeout_s, program_text())
    _, greeting, stdout = result.stdout.partition(_GREETING)
    if not greeting:
        raise RefusedError(f"the login was refused `{verb}`, with {result.complaint}")
    return Result(result.status, stdout, result.stderr)


def _plain_word(value: str) -> str:
    """One that no shell needs quoted, so that a forced command can read it without evaluating anything."""
    return re.sub(rb"[^\w./:-]", lambda found: b"%%%03o" % found[0][0], value.strip().encode()).decode() or "%040"


@functools.cache
def program_text() -> bytes:
    return (resources.files("controller.power") / "gridnap-node").read_bytes()


def try_login(shell: SshShell) -> tuple[Login, str]:
    """Whether the node lets us in, and if not, whether anything on it is alive."""
    try:
        ask(shell, "hello", timeout_s=LOGIN_TIMEOUT_S)
    except NoAnswerError as error:
        return Login.REFUSED, str(error)  # its sshd has let us in, so it may only be overloaded
    except GridnapError as error:
        return Login.SILENT if _SILENCE.search(str(error)) else Login.REFUSED, str(error)
    return Login.WORKS, ""


def survey(shell: SshShell, inhibit_file: str) -> Survey:
    """Is someone using the node, and which machine is it?"""
    return parse_survey(ask(shell, "survey", inhibit_file), inhibit_file)


def parse_survey(result: Result, inhibit_file: str) -> Survey:
    lines = [line.split() for line in result.text.splitlines()]
    if result.status != 0 or ["end"] not in lines:
        raise GridnapError(f"the check for logins did not finish: {result.complaint}")

    def said(kind: str) -> list[list[str]]:
        return [line[1:] for line in lines if line[:1] == [kind]]

    if said("inhibit-file-hidden"):
        raise RefusedError(f"the login may not look into the folder of the inhibit file {inhibit_file}")
    processes = parse_processes(lines)
    if not processes.samples:
        raise OutdatedError("its gridnap-node is too old to see SSH connections and processes; install the new one")
    if 1 not in processes.samples[-1].processes:
        raise RefusedError("the login may not see other users' processes, so someone's work could go unseen")
    vetoes = []
    if users := sorted({words[0] for words in said("login") if words} | processes.connected_users()):
        vetoes.append(f"{', '.join(users[:MAX_NAMES])} is logged in")
    if any(own.name == "gridnap-patch" and own.state != "Z" for own in processes.samples[-1].processes.values()):
        vetoes.append("a line of `gridnap patch` still runs")
    if said("inhibit-file"):
        vetoes.append(f"the inhibit file {inhibit_file} exists")
    vetoes += _blocking_inhibitors(said("inhibitor"))[:MAX_NAMES]
    macs = frozenset(word for words in said("link") for word in words if word.count(":") == 5)
    ids = NodeIds(_id_bytes(said("uuid")), _id_bytes(said("bmc-guid")))
    return Survey("; ".join(vetoes), processes, ids, macs, _own_macs(said("link")))


def _own_macs(links: list[list[str]]) -> dict[str, str]:
    macs = {}
    for line in map(" ".join, links):
        card = re.match(r"\d+: (\w[\w.-]*)[:@]", line)
        mac = re.search(r"(?:permaddr|perm_hwaddr) (\S+)", line) or re.search(r"link/ether (\S+)", line)
        if card and mac:
            macs[card[1]] = mac[1]
    return macs


def _blocking_inhibitors(lines: list[list[str]]) -> list[str]:
    """systemd prints a table with one lock a line, or before version 240 four labelled lines for each."""
    locks: list[list[str]] = []
    for words in filter(None, lines):
        if words[0] in ("What:", "Why:", "Mode:") and locks:
            locks[-1] += words[1:]
        else:
            locks.append(words[1:] if words[0] == "Who:" else words)
    return [
        f"{lock[0]} holds a systemd inhibitor"
        for lock in locks
        if lock
        and lock[-1].startswith("block")
        and any({"sleep", "shutdown", "idle"} & set(w.split(":")) for w in lock)
    ]


def _id_bytes(lines: list[list[str]]) -> bytes | None:
    digits = "".join(lines[0]).replace("-", "") if lines else ""
    return bytes.fromhex(digits) if re.fullmatch(r"[0-9a-fA-F]{32}", digits) else None
