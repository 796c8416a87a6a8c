#!/bin/sh
# Installs each dependency at its lower bound in pyproject.toml, in a venv of its own, and runs the tests that reach
# those libraries and need no lab and no browser. Arguments go to pytest.
set -eu
cd "$(dirname "$0")/.."

venv=build/lowest-versions
[ -x $venv/bin/python ] || "${PYTHON:-python3}" -m venv $venv
# Pinned exactly, so that a bound which cannot be installed fails here and is not passed over.
$venv/bin/python - >$venv/bounds.txt <<'END'
import re, sys, tomllib

for line in tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"]:
    bound = re.match(r"([\w.-]+)(?:\[.*\])?[>=]=([\d.]+)", line) or sys.exit(f"{line} has no lower bound")
    print(f"{bound[1]}=={bound[2]}")
END
$venv/bin/pip install --quiet --upgrade --upgrade-strategy eager --constraint $venv/bounds.txt --editable '.[dev]'

exec $venv/bin/pytest -n "${WORKERS:-2}" --dist worksteal "$@" \
    tests/cli tests/formats tests/gridengine tests/inventory tests/ledger tests/power tests/reports tests/runner \
    tests/settings tests/tariffs tests/webstatus tests/test_fuzzed_input.py tests/test_input_limits.py \
    tests/allocator/test_adaptive*.py \
    tests/daemon/notify tests/daemon/test_metering.py tests/daemon/test_secret_files.py tests/daemon/test_service.py \
    tests/dispatch/test_graph_formats.py tests/dispatch/test_pilots.py \
    tests/replay/test_job_logs.py tests/replay/test_replay_command.py tests/replay/test_replay_page.py
