"""`gridnap-as-user`: all that is done as a user. One JSON request on stdin, one JSON reply on stdout.

It and the modules that it imports keep to Python 3.6's standard library, since a master's own python3 may run them.
All imports are at the top: once root is given up, the interpreter's files may be out of reach.
"""

import base64
import contextlib
import errno
import json
import os
import pwd
import shlex
import signal
import stat
import sys
import time
from collections.abc import Callable
from typing import Any

from controller.dispatch.asuser.children import ProgramTimeoutError, run
from controller.dispatch.asuser.login import Login, after_start_up_files, as_configured
from controller.dispatch.asuser.spool import Folder, NotPlainError, RefusedError, open_spool
from controller.dispatch.asuser.staging import stage, unstage

VERSION = 1
MAX_REQUEST_BYTES = 1 << 28
MAX_LOG_BYTES = 1 << 20
MAX_NOTE_BYTES = 1 << 10
MAX_ENGINE_OUTPUT_BYTES = 1 << 14
DEFAULT_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
NOT_TRIED = "not tried"  # begins the error of a run that the engine was not asked for, and that may be given again
_NOBODIES = (65534, 65535, 4294967294)


def main() -> int:
    try:
        request = json.loads(sys.stdin.buffer.read(MAX_REQUEST_BYTES).decode())
    except ValueError:
        print(f"gridnap-as-user is run by gridnap, with up to {MAX_REQUEST_BYTES >> 20} MiB of JSON", file=sys.stderr)
        return 2
    return serve(request)


def serve(request: Any) -> int:
    try:
        if request["version"] != VERSION:
            raise RefusedError("gridnap-as-user is of another version than the daemon; install the same one")
        operation = _OPERATIONS[request["op"]]
        account = _account(request["user"], request["min_uid"])
        # While we may be root, who sees every process and file.
        request["login"] = as_configured(account) if request.get("needs_login") else None
        if request["login"]:
            request["login"].lift_hard_limits()
        _become(account)
        _start_afresh(account, request["variables"], request["deadline_s"])
        shared, name = request["spool"], account.pw_name
        spool_path = f"{shared.rstrip('/')}/{name}" if shared else f"{account.pw_dir.rstrip('/')}/.gridnap-{name}"
        reply = {"result": operation(spool_path, request)}
    except (RefusedError, OSError) as error:
        reply = {"error": _explained(error), "is_silence": isinstance(error, ProgramTimeoutError)}
    except (LookupError, TypeError, ValueError) as error:
        reply = {"error": f"gridnap-as-user cannot follow the request: {error!r}"}
    print(json.dumps(reply))
    return 0


def _account(user: str, min_uid: int) -> pwd.struct_passwd:
    try:
        account = pwd.getpwnam(user)
    except KeyError:
        raise RefusedError(f"there is no user {user} on {os.uname().nodename}") from None
    uid = account.pw_uid
    if uid < max(1, min_uid) or uid in _NOBODIES or user == "nobody":
        raise RefusedError(f"{user} is root or a system account, and no work is run as one; submit it as a user")
    return account


def _become(account: pwd.struct_passwd) -> None:
    user, uid = account.pw_name, account.pw_uid
    if os.geteuid() == 0:
        os.initgroups(user, account.pw_gid)
        os.setresgid(account.pw_gid, account.pw_gid, account.pw_gid)
        os.setresuid(uid, uid, uid)
    if os.getresuid() != (uid, uid, uid):
        raise RefusedError(f"gridnap-as-user was asked to work as {user}, but was started as someone else")


def _start_afresh(account: pwd.struct_passwd, variables: "dict[str, str]", deadline_s: float) -> None:
    os.chdir("/")
    os.umask(0o022)
    os.environ.clear()
    os.environ.update({"PATH": DEFAULT_PATH, **variables})
    os.environ.update(HOME=account.pw_dir, USER=account.pw_name, LOGNAME=account.pw_name, SHELL="/bin/sh")
    # Through sudo or SSH the daemon cannot end us, so we do: with our children, in a group of our own.
    if os.getpgrp() != os.getpid():
        os.setpgid(0, 0)
    signal.signal(signal.SIGALRM, lambda *_: os.killpg(0, signal.SIGKILL))
    signal.alarm(int(deadline_s) + 1)


def _explained(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return str(error)


def _submit(spool_path: str, request: Any) -> "list[dict[str, str]]":
    spool, timeout_s = open_spool(spool_path), request["engine_timeout_s"]
    last_start_s = time.monotonic() + request["start_within_s"]
    login = request["login"] and after_start_up_files(request["login"], pwd.getpwnam(request["user"]))
    answers, stop = [], ""
    for launch in request["launches"]:
        if not stop and time.monotonic() > last_start_s:
            stop = "the batch ran out of time"
        if stop:
            answers.append({"error": f"{NOT_TRIED}: {stop}"})
            continue
        try:
            with spool.below(launch["folder"], create=True) as folder:
                answers.append({"output": _submit_once(spool, folder, launch, timeout_s, login)})
        except (RefusedError, OSError) as error:
            answers.append({"error": _explained(error)})
            stop = str(error) if isinstance(error, ProgramTimeoutError) else ""
    return answers


def _submit_once(spool: Folder, folder: Folder, launch: Any, timeout_s: float, login: "Login | None") -> str:
    """What the engine said, which has the job's id. Nothing if an earlier call began this and noted no answer."""
    try:
        folder.create("submitting")
    except FileExistsError:
        return folder.note("submitted", MAX_ENGINE_OUTPUT_BYTES)
    if folder.mode_of("claim"):
        raise RefusedError("the run was given up before it was submitted")
    heading = f"#!/bin/sh\nexport GRIDNAP_SPOOL={shlex.quote(spool.path)}\n"
    folder.create("script", heading + launch["script"], 0o700)
    for name, text in launch["files"].items():
        folder.create(name, text)
    words = launch["words"]
    prefix = launch.get("limit_prefix")
    limits = {prefix + name.upper(): str(soft) for name, (soft, _) in login.limits.items()} if login and prefix else {}
    outcome = run(words, timeout_s, cwd=folder.path, most_bytes=MAX_ENGINE_OUTPUT_BYTES, login=login, variables=limits)
    output = outcome.stdout.decode(errors="replace")
    if outcome.status or not output.strip():
        raise RefusedError(f"{words[0]} gave no job, with {outcome.complaint}")
    try:
        folder.create("submitted.new", output)
        os.rename("submitted.new", "submitted", src_dir_fd=folder.descriptor, dst_dir_fd=folder.descriptor)
    except OSError:
        pass  # the job exists, and to tell its id matters more than to note it
    return output


def _look(spool_path: str, request: Any) -> "list[dict[str, str]]":
    spool, unfenced = open_spool(spool_path), set()
    for relative in request["fenced"]:
        try:
            with spool.below(relative, create=True) as folder:
                folder.create("claim")  # a script claims with a folder of this name, so only one of us can win
        except FileExistsError:
            pass
        except OSError as error:  # the outcomes of the other runs can still be read
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            unfenced.add(relative)
    return [{"claim": "no room"} if folder in unfenced else _notes(spool, folder) for folder in request["folders"]]


def _notes(spool: Folder, relative: str) -> "dict[str, str]":
    try:
        with spool.below(relative) as folder:
            claim = folder.mode_of("claim")
            if not stat.S_ISDIR(claim):
                return {"claim": "fence" if claim else ""}
            return {
                "claim": "script",
                **{name: folder.note(name, MAX_NOTE_BYTES) for name in ("host", "frames", "end", "lease")},
                "renewal": folder.stamp_of("lease"),
                "revoked": folder.stamp_of("revoked"),
            }
    except (FileNotFoundError, PermissionError, NotPlainError):
        return {}


def _revoke(spool_path: str, request: Any) -> None:
    spool = open_spool(spool_path)
    for relative in request["folders"]:
        with contextlib.suppress(OSError, NotPlainError), spool.below(relative) as folder:  # the next look tells
            folder.create("revoked")


def _ask_engine(_spool_path: str, request: Any) -> "dict[str, Any]":
    outcome = run(request["words"], request["engine_timeout_s"])
    return {"status": outcome.status, "said": (outcome.stderr + b"\n" + outcome.stdout).decode(errors="replace")}


def _read_log(spool_path: str, request: Any) -> "dict[str, Any]":
    spool = open_spool(spool_path)
    try:
        with spool.below(request["folder"]) as folder:
            content, start, size = folder.read("log", request["offset"], min(request["most_bytes"], MAX_LOG_BYTES))
    except FileNotFoundError:
        content, start, size = b"", 0, 0
    path = f"{spool.path}/{request['folder']}/log"
    return {"content": base64.b64encode(content).decode(), "start": start, "size": size, "path": path}


def _stage(spool_path: str, request: Any) -> str:
    stage(open_spool(spool_path), request["key"], request["host"], request["path"])
    return f"{spool_path}/data/{request['key']}/copy"


_OPERATIONS: "dict[str, Callable[[str, Any], object]]" = {
    "locate": lambda spool_path, _request: open_spool(spool_path).path,
    "submit": _submit,
    "look": _look,
    "revoke": _revoke,
    "cancel": _ask_engine,
    "verify": _ask_engine,
    "read_log": _read_log,
    "stage": _stage,
    "unstage": lambda spool_path, request: unstage(open_spool(spool_path), request["key"]),
}
