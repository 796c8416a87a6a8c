"""What `gridnap token` asks for, with the daemon or without."""

import dataclasses
from collections.abc import Callable
from typing import Any

from controller.daemon.tokens import Role, Tokens
from controller.model.callers import Caller


def answer(tokens: Tokens, caller: Caller, request: dict[str, Any], note: Callable[[str, str], None]) -> dict[str, Any]:
    name = str(request.get("name") or "")
    if request["action"] == "list":
        return {
            "tokens": [
                dataclasses.asdict(token) for token in tokens.listed() if caller.is_admin or token.uid == caller.uid
            ]
        }
    if request["action"] == "revoke":
        token = tokens.revoke(name, caller)
        note("token-revoked", f"by {caller.name}: {name}")
        return dataclasses.asdict(token)
    role: Role = "viewer" if request.get("read_only") else "admin" if caller.is_admin else "user"
    lasts_s = None if request.get("lasts_s") is None else float(request["lasts_s"])
    secret, token = tokens.create(caller, name, role, lasts_s)
    note("token-made", f"by {caller.name}: {token.name} ({role})")
    return {"token": secret, **dataclasses.asdict(token)}
