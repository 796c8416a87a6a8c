"""The limits, umask and niceness that a user would have after logging in on this host. Python 3.6.

They are worked out, not had from PAM, which cannot lift a hard limit of the daemon's without CAP_SYS_RESOURCE, and
keeps the daemon's wherever limits.conf is silent.
"""

import contextlib
import ctypes
import grp
import os
import pwd
import re
import resource
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

UNLIMITED = 2**64 - 1
SHELL_TIMEOUT_S = 10.0
_PR_SET_CHILD_SUBREAPER = 36
_PAM_FILES = ("sshd", "common-session", "password-auth", "postlogin")  # sshd's, and those that it may include
# By its name in limits.conf: the line in /proc/PID/limits, and the unit of limits.conf in those of the kernel.
_KINDS = {
    "cpu": ("cpu time", 60),
    "fsize": ("file size", 1024),
    "data": ("data size", 1024),
    "stack": ("stack size", 1024),
    "core": ("core file size", 1024),
    "rss": ("resident set", 1024),
    "nproc": ("processes", 1),
    "nofile": ("open files", 1),
    "memlock": ("locked memory", 1024),
    "as": ("address space", 1024),
}
# One line with no `!`, for csh. Field 19 of stat is the niceness.
_REPORT = "exec /bin/sh -c 'echo; echo gridnap-login `umask` `cut -d\\  -f19 /proc/self/stat`; cat /proc/self/limits'"


class Login(NamedTuple):
    limits: "dict[str, list[int]]"  # soft and hard
    umask: int
    nice: int

    def enter(self) -> None:
        """As far as this process may: it can raise no hard limit, and become no less nice."""
        os.umask(self.umask)
        with contextlib.suppress(OSError):
            os.setpriority(os.PRIO_PROCESS, 0, self.nice)
        for name, (soft, hard) in self.within_reach().items():
            _set_limit(name, soft, hard)

    def lift_hard_limits(self) -> None:
        """Where we have the right, so that a `ulimit` in a start-up file works as it does in a login."""
        for name, (_, hard) in self.limits.items():
            own_soft, own_hard = _own_limit(name)
            with contextlib.suppress(ValueError, OSError):
                _set_limit(name, own_soft, max(own_hard, hard))

    def within_reach(self) -> "dict[str, list[int]]":
        return {name: [min(value, _own_limit(name)[1]) for value in pair] for name, pair in self.limits.items()}


def as_configured(account: pwd.struct_passwd) -> Login:
    """What sshd, pam_limits and pam_umask would give, before the shell starts."""
    limits, nice = _at_start(), 0
    for (name, side), value in _rules_for(account).items():
        if name == "priority":
            nice = value
        else:
            limits.setdefault(name, [UNLIMITED, UNLIMITED])[side] = value
    return Login({name: [min(pair), pair[1]] for name, pair in limits.items()}, _umask(), nice)


def after_start_up_files(login: Login, account: pwd.struct_passwd) -> Login:
    """With what the user's login shell changes. One that fails, hangs or is nologin changes nothing."""
    said = _run_login_shell(login, account)
    found = re.search(r"^gridnap-login ([0-7]+) (-?\d+)$", said, re.MULTILINE)
    if not found:
        return login
    given, limits = login.within_reach(), dict(login.limits)
    for name, (soft, hard) in _parse_limits(said[found.end() :]).items():
        if name in given and [soft, hard] != given[name]:
            limits[name] = [soft, hard]
    nice = int(found[2])
    is_ours = nice == os.getpriority(os.PRIO_PROCESS, 0)
    return Login(limits, int(found[1], 8), login.nice if is_ours else nice)


def _own_limit(name: str) -> "list[int]":
    return [value % 2**64 for value in resource.getrlimit(getattr(resource, f"RLIMIT_{name.upper()}"))]


def _set_limit(name: str, *pair: int) -> None:
    soft, hard = (resource.RLIM_INFINITY if value == UNLIMITED else value for value in pair)
    resource.setrlimit(getattr(resource, f"RLIMIT_{name.upper()}"), (soft, hard))


def _read(path: "str | Path") -> str:
    try:
        return Path(path).read_text("utf-8", errors="replace")
    except OSError:
        return ""


def _parse_limits(text: str) -> "dict[str, list[int]]":
    limits = {}
    for name, (line, _) in _KINDS.items():
        found = re.search(rf"^Max {line} +(\d+|unlimited) +(\d+|unlimited) ", text, re.MULTILINE)
        if found:
            limits[name] = [UNLIMITED if word == "unlimited" else int(word) for word in found.groups()]
    return limits


def _at_start() -> "dict[str, list[int]]":
    """A login begins with the limits of sshd, or on Debian with those of init, which may lock more memory."""
    of_init = _parse_limits(_read("/proc/1/limits"))
    listeners = []
    for process in Path("/proc").glob("[0-9]*"):
        words = _read(process / "stat").split()
        if words[1:4:2] == ["(sshd)", "1"] and "\nUid:\t0\t" in _read(process / "status"):
            listeners.append((int(words[21]), words[0]))
    limits = _parse_limits(_read(f"/proc/{min(listeners)[1]}/limits")) if listeners else {}
    if limits and of_init:
        limits["memlock"] = max(limits["memlock"], of_init["memlock"])
    elif of_init:
        limits = of_init  # but for two that systemd raises for itself alone
        limits["nofile"][0], limits["core"][0] = min(limits["nofile"][0], 1024), 0
    return limits


def _umask() -> int:
    stack = "\n".join(_read(f"/etc/pam.d/{name}") for name in _PAM_FILES)
    module = re.search(r"^[^#\n]*pam_umask\.so([^#\n]*)", stack, re.MULTILINE)
    if not module:
        return 0o022
    default = re.search(r"^\s*UMASK\s+([0-7]+)", _read("/etc/login.defs"), re.MULTILINE)
    found = re.search(r"\sumask=([0-7]+)", module[1]) or default
    return int(found[1], 8) & 0o777 if found else 0o022


def _rules_for(account: pwd.struct_passwd) -> "dict[tuple[str, int], int]":
    """By name and side. As in limits.conf(5), a user's line goes before a group's, and that before `*`."""
    gids = os.getgrouplist(account.pw_name, account.pw_gid)
    ranked = []
    for path in [Path("/etc/security/limits.conf"), *sorted(Path("/etc/security/limits.d").glob("*.conf"))]:
        for line in _read(path).splitlines():
            words = line.partition("#")[0].split()
            rank = _rank(words[0], account, gids) if words else 0
            if rank > 1 and words[1:] == ["-"]:
                return {}
            if rank and len(words) >= 4:
                ranked.append((rank, [word.lower() for word in words[1:4]]))
    rules = {}
    for _, (kind, name, word) in sorted(ranked, key=lambda rule: rule[0]):
        if name == "priority" and re.fullmatch(r"-?[0-9]{1,4}", word):
            value = int(word)
        elif name in _KINDS and word in ("unlimited", "infinity", "-1"):
            value = int(_read("/proc/sys/fs/nr_open") or 1 << 20) if name == "nofile" else UNLIMITED
        elif name in _KINDS and re.fullmatch(r"[0-9]{1,30}", word):
            value = int(word) * _KINDS[name][1]
            value = value if value < 2**63 else UNLIMITED
        else:
            continue
        for side in {"soft": [0], "hard": [1], "-": [0, 1]}.get(kind, []):
            rules[name, 0 if name == "priority" else side] = value
    return rules


def _rank(domain: str, account: pwd.struct_passwd, gids: "list[int]") -> int:
    """0 if the line is for others."""
    span = re.fullmatch(r"(@?)([0-9]*):([0-9]*)", domain)
    if span:
        is_group, low, high = span.groups()
        own = account.pw_gid if is_group else account.pw_uid
        fits = int(low) <= own <= int(high or own) if low else int(high or -1) in (gids if is_group else [own])
        return fits * (2 if is_group else 3)
    if domain.startswith("@"):
        try:
            return 2 * (grp.getgrnam(domain[1:]).gr_gid in gids)
        except KeyError:
            return 0
    return {account.pw_name: 3, "*": 1}.get(domain, 0)


def _run_login_shell(login: Login, account: pwd.struct_passwd) -> str:
    shell = account.pw_shell or "/bin/sh"
    # What the start-up files leave running, such as an ssh-agent, would else pile up with every submission.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with tempfile.TemporaryFile() as output:
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            subprocess.run(
                ["-" + Path(shell).name, "-c", _REPORT],
                executable=shell,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=subprocess.DEVNULL,
                cwd=account.pw_dir if os.access(account.pw_dir, os.X_OK) else "/",
                env={**os.environ, "SHELL": shell},
                preexec_fn=login.enter,
                timeout=SHELL_TIMEOUT_S,
                check=False,
            )
        _end_children()
        output.seek(max(0, os.fstat(output.fileno()).st_size - (1 << 16)))
        return output.read(1 << 16).decode(errors="replace")


def _end_children() -> None:
    for _ in range(10):  # each round hands us the children of those that it ends
        for pid in map(int, _read(f"/proc/self/task/{os.getpid()}/children").split()):
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)
