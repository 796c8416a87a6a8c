"""Serves the files of a folder to snmpd, by its pass_persist protocol. See snmpd.py."""

import json
import subprocess
import sys
from pathlib import Path


def put(folder, oid, value):
    """At once, as the agent and the test both read it."""
    draft = folder / "values" / f"{oid}.new"
    draft.write_text(json.dumps(value))
    draft.rename(folder / "values" / oid)


def get(folder, oid):
    file = folder / "values" / oid
    return json.loads(file.read_text()) if file.exists() else None


def write(folder, oid, value):
    with (folder / "writes").open("a") as log:
        log.write(f"{oid} {value}\n")
    effect = json.loads((folder / "effects").read_text()).get(f"{oid}={value}")
    if effect is None:
        return "not-writable"
    for target, new in effect["values"].items():
        put(folder, target, new)
    if effect["run"]:
        subprocess.run(effect["run"], shell=True, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=False)
    return "DONE"


def serve(folder):
    for command in filter(None, map(str.strip, sys.stdin)):  # a blank line follows each write
        oid = "" if command == "PING" else sys.stdin.readline().strip().lstrip(".")
        if command == "PING":
            answer = "PONG"
        elif command == "set":
            answer = write(folder, oid, sys.stdin.readline().split()[-1])
        elif command == "get" and (value := get(folder, oid)) is not None:
            answer = f".{oid}\n{'integer' if isinstance(value, int) else 'string'}\n{value}"
        else:
            answer = "NONE"
        print(answer, flush=True)


if __name__ == "__main__":
    serve(Path(sys.argv[1]))
