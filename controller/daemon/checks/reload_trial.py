"""What the running daemon would refuse to reload. It tries that itself, with its own rights and environment."""

import json
from collections.abc import Iterator
from pathlib import Path

from controller.daemon import client
from controller.daemon.checks.site import DAEMON_TIMEOUT_S
from controller.daemon.client_reload import StateDirMovedError, ask_daemon, is_daemons_file
from controller.daemon.reload import CHECK_TIMEOUT_S, to_json
from controller.errors import GridnapError
from controller.model.findings import Finding
from controller.settings.file import read_toml
from controller.settings.schema import Settings


def check_reload(path: Path, settings: Settings) -> Iterator[Finding]:
    """Another file than the daemon's is tried as if it were copied over that."""
    try:
        is_own = is_daemons_file(path, ask_daemon(path, timeout_s=DAEMON_TIMEOUT_S))
        document = None if is_own else json.loads(to_json(read_toml(path)))
        answer = client.call(settings.state_dir, "reload", 2 * CHECK_TIMEOUT_S, step="try", document=document)
        objections = answer["objections"]
    except StateDirMovedError as error:
        objections = [str(error)]
    except client.NoDaemonError:
        return
    except GridnapError as error:
        yield Finding(f"a reload was not tried: {error}", is_fault=False)
        return
    for objection in objections:
        yield Finding(f"a reload would be refused: {objection}")
