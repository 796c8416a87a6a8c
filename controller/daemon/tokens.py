"""Tokens for the web. Only their digests are kept; a secret of 256 random bits needs no salt or slow hash."""

import hashlib
import itertools
import os
import re
import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from controller.errors import ForbiddenError, GridnapError, NotFoundError, UsageError
from controller.model.api import Document, Right, UnauthorizedError
from controller.model.callers import NOBODY, Caller, identify
from controller.state.lock import make_state_dir
from controller.state.store import Key, StateStore

KIND = "token"
MAX_TOKENS_PER_OWNER = 100

Role = Literal["admin", "user", "viewer"]


@dataclass(frozen=True)
class Token:
    """A stored format."""

    name: str
    role: Role
    owner: str
    uid: int
    created_epoch_s: float
    expires_epoch_s: float | None = None


_FORMAT = TypeAdapter(Token)


class Tokens:
    """Each look goes to the file, so a revocation holds at once, whichever process made it."""

    def __init__(self, store: StateStore, admin_group: str | None = None) -> None:
        self._store, self._admin_group = store, admin_group
        self._naming = threading.Lock()

    def create(self, owner: Caller, name: str, role: Role, lasts_s: float | None) -> tuple[str, Token]:
        if name and not re.fullmatch(r"\w[\w.@-]{0,63}", name, re.ASCII):
            raise UsageError(f"{name!r} cannot name a token; use up to 64 letters, digits, dots and dashes")
        with self._naming:
            present = self.listed()
            taken = {token.name for token in present}
            if name in taken:
                raise UsageError(f"there is a token named {name} already; revoke it, or choose another name")
            if sum(token.uid == owner.uid for token in present) >= MAX_TOKENS_PER_OWNER:
                raise GridnapError(f"{owner.name} has {MAX_TOKENS_PER_OWNER} tokens; revoke some first")
            numbered = (f"{owner.name.replace(' ', '')}-{number}" for number in itertools.count(1))
            name, now_s = name or next(free for free in numbered if free not in taken), time.time()
            token = Token(name, role, owner.name, owner.uid, now_s, None if lasts_s is None else now_s + lasts_s)
            secret = f"gridnap_{secrets.token_urlsafe(32)}"
            self._store.write({_key(secret): _FORMAT.dump_json(token).decode()}, ())
        return secret, token

    def find(self, secret: str) -> Token | None:
        token = _parse(self._store.record(_key(secret))) if secret else None
        return token if token and (token.expires_epoch_s is None or time.time() < token.expires_epoch_s) else None

    def require(self, secret: str, right: Right) -> Token:
        if (token := self.find(secret)) is None:
            if secret:
                raise UnauthorizedError("this token is unknown, revoked or expired; `gridnap token` makes a new one")
            raise UnauthorizedError(
                "this needs a token, sent as `Authorization: Bearer TOKEN`; `gridnap token` makes one"
            )
        if right != "read" and token.role == "viewer":
            raise ForbiddenError(f"the token {token.name} may only look")
        if right == "control" and not self.may_control(token):
            raise ForbiddenError(f"the token {token.name} is not an admin's")
        return token

    def may_control(self, token: Token) -> bool:
        """Whoever leaves the admins' group loses the use of their tokens too."""
        return token.role == "admin" and identify(self._admin_group, token.uid).is_admin

    def reader(self, secret: str) -> Caller:
        token = self.find(secret)
        return self._maker(token) if token else NOBODY

    def actor(self, secret: str) -> Caller:
        token = self.require(secret, "read")
        if (maker := self._maker(token)) is NOBODY or maker.is_read_only:
            raise ForbiddenError(f"the token {token.name} acts for nobody")
        return maker

    def _maker(self, token: Token) -> Caller:
        found = identify(self._admin_group, token.uid)
        if found.name != token.owner:  # its maker's uid may be someone else's by now
            return NOBODY
        is_admin = found.is_admin and token.role != "user"
        return found._replace(is_admin=is_admin, token=token.name, is_read_only=token.role == "viewer")

    def answer(self, caller: Caller, request: Document, note: Callable[[str, str], None]) -> Document:
        """What `gridnap token` asks for, with the daemon or without."""
        name = str(request.get("name") or "")
        if request["action"] == "list":
            own = (token for token in self.listed() if caller.is_admin or token.uid == caller.uid)
            return {"tokens": list(map(asdict, own))}
        if request["action"] == "revoke":
            token = self.revoke(name, caller)
            note("token-revoked", f"by {caller.name}: {name}")
            return asdict(token)
        role: Role = "viewer" if request.get("read_only") else "admin" if caller.is_admin else "user"
        lasts_s = None if request.get("lasts_s") is None else float(request["lasts_s"])
        secret, token = self.create(caller, name, role, lasts_s)
        note("token-made", f"by {caller.name}: {token.name} ({role})")
        return {"token": secret, **asdict(token)}

    def listed(self) -> list[Token]:
        return sorted(self._stored().values(), key=lambda token: token.name)

    def revoke(self, name: str, caller: Caller) -> Token:
        for key, token in self._stored().items():
            if token.name == name and (caller.is_admin or token.uid == caller.uid):
                self._store.write({key: None}, ())
                return token
        raise NotFoundError(f"there is no token named {name}; `gridnap token --list` shows them")

    def _stored(self) -> dict[Key, Token]:
        return {key: token for key, text in self._store.records(KIND).items() if (token := _parse(text))}


def _key(secret: str) -> Key:
    return Key(KIND, "", hashlib.sha256(secret.encode(errors="replace")).hexdigest())


def _parse(text: str | None) -> Token | None:
    try:
        return _FORMAT.validate_json(text) if text else None
    except ValidationError:  # a later version's role, which grants nothing here
        return None


def answer_without_daemon(state_dir: Path, request: Document) -> Document:
    """Whoever can write the state file is an admin."""
    make_state_dir(state_dir)
    if not StateStore.exists(state_dir) and state_dir.stat().st_uid != os.geteuid():
        raise GridnapError(f"{state_dir} is another user's, who could not open a file of yours; start the daemon first")
    tokens = Tokens(StateStore(state_dir))
    return tokens.answer(identify(None, os.geteuid()), request, note=lambda action, reason: None)
