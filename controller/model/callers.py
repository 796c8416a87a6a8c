"""Who is asking, by the host's own accounts."""

import contextlib
import grp
import os
import pwd
from typing import NamedTuple

from controller.errors import ForbiddenError

_NOBODY_UIDS = 65534, 2**32 - 2


class Caller(NamedTuple):
    name: str
    uid: int
    is_admin: bool
    token: str = ""  # its name, if that is how they are known
    is_read_only: bool = False

    @property
    def logged(self) -> str:
        return f"{self.name} (token {self.token})" if self.token else self.name


NOBODY = Caller("", -1, is_admin=False)  # on the web, with no token


def identify(admin_group: str | None, uid: int, gid: int | None = None, *, daemon_uid: int | None = None) -> Caller:
    admin_uids = 0, os.geteuid() if daemon_uid is None else daemon_uid
    name, groups = f"uid {uid}", [gid]
    with contextlib.suppress(KeyError):
        account = pwd.getpwuid(uid)
        name, groups = account.pw_name, [gid, *os.getgrouplist(account.pw_name, account.pw_gid)]
    with contextlib.suppress(KeyError):
        is_admin = uid in admin_uids or bool(admin_group and grp.getgrnam(admin_group).gr_gid in groups)
        return Caller(name, uid, is_admin)
    return Caller(name, uid, is_admin=False)


def require_admin(caller: Caller, admin_group: str | None) -> None:
    if not caller.is_admin:
        members = f", and members of {admin_group}" if admin_group else ""
        raise ForbiddenError(
            f"permission denied: {caller.name} may only look; admins are root, the daemon's user{members}"
        )


def require_person(caller: Caller, min_uid: int) -> None:
    """Work runs as whoever submits it, and so never as one of these."""
    if caller.uid < min_uid or caller.uid in _NOBODY_UIDS or caller.name == f"uid {caller.uid}":
        raise ForbiddenError(f"permission denied: {caller.name} is root or a system account; submit as yourself")
