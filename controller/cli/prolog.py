"""What config/gridnap-prolog, Slurm's PrologSlurmctld, runs. That is before every job, so it imports little."""

import os
import sys
import time
from pathlib import Path

from controller.daemon import client
from controller.errors import GridnapError, UsageError
from controller.settings.file import find_state_dir

ASK_EVERY_S = 2.0
ANSWER_TIMEOUT_S = 10.0
PATIENCE_S = 60.0  # with a daemon that restarts, hangs, or cannot read Slurm


def main() -> None:
    state_dir = find_state_dir(None)
    if sys.argv[1:] == ["--self-test"]:
        (state_dir / client.SOCKET_NAME).exists()  # which raises if the folder cannot be entered
        print(state_dir.resolve())
    else:
        job = os.environ.get("SLURM_ARRAY_JOB_ID") or os.environ["SLURM_JOB_ID"]
        await_health(state_dir, job, os.environ["SLURM_JOB_NODELIST"])


def await_health(state_dir: Path, job: str, nodes: str) -> None:
    began_s = answered_s = time.monotonic()
    is_waiting = False
    while time.monotonic() - answered_s < PATIENCE_S:
        waited_s = time.monotonic() - began_s
        try:
            if not client.call(state_dir, "prolog", ANSWER_TIMEOUT_S, job=job, nodes=nodes, waited_s=waited_s)["wait"]:
                return
            is_waiting, answered_s = True, time.monotonic()
        except client.BusyError:
            answered_s = time.monotonic()
        except (client.NoDaemonError, client.CutOffError, UsageError):
            if not is_waiting:
                return
        except GridnapError:
            pass
        time.sleep(ASK_EVERY_S)


if __name__ == "__main__":
    main()
