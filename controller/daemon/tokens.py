"""Tokens for the web. Only their digests are kept; a secret of 256 random bits needs no salt or slow hash."""

import hashlib
import itertools
import re
import secrets
import threading
import time
from dataclasses import dataclass
from typing import Literal

from pydantic import TypeAdapter, ValidationError

from controller.errors import GridnapError, NotFoundError, UsageError
from controller.model.callers import Caller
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

    def __init__(self, store: StateStore) -> None:
        self._store = store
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
        token = _parse(self._store.record(_key(secret)))
        return token if token and (token.expires_epoch_s is None or time.time() < token.expires_epoch_s) else None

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
