"""gridnap as an admin gets it: installed outside the checkout, with nothing but what it declares."""

import ast
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from controller.gridengine.registry import open_engine
from controller.settings.loading import load_settings
from controller.settings.wiring import missing_devices, shared_devices
from tests.support import require_programs

ROOT = Path(__file__).parent.parent
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "GIT_", "GRIDNAP"))}


def run(*words, cwd):
    result = subprocess.run(
        list(map(str, words)), cwd=cwd, env=ENVIRONMENT, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def files_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file() and "__pycache__" not in path.parts)
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def commit_a_copy(source):
    """Of the working tree, so that the test sees uncommitted changes, and its builds litter only the copy."""
    for name in ("controller", "config"):
        shutil.copytree(ROOT / name, source / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, source)
    git = "git", "-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"
    for words in ["init"], ["add", "."], ["commit", "-m", "copy"]:
        run(*git, *words, cwd=source)
    run(*git, "clean", "-dfX", cwd=source)


def imported_libraries(package):
    """Also those that a function imports only when it runs."""
    names = set()
    for node in (node for path in package.rglob("*.py") for node in ast.walk(ast.parse(path.read_bytes()))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            names |= {node.module} if isinstance(node, ast.ImportFrom) else {alias.name for alias in node.names}
    return sorted(name for name in names if name and name.split(".")[0] not in {*sys.stdlib_module_names, "controller"})


def assert_is_whole(venv, source):
    [package] = venv.glob("lib/*/site-packages/controller")
    assert files_in(package) == files_in(source / "controller")
    assert files_in(venv / "share/gridnap") == files_in(source / "config")
    programs = "gridnap", "gridnap-as-user", "gridnap-nudge"
    assert all(os.access(venv / "bin" / name, os.X_OK) for name in programs)


def assert_runs_the_demo(venv, elsewhere):
    command = [venv / "bin/gridnap", "demo", "--port", "0", "--history", "2h"]
    with subprocess.Popen(command, cwd=elsewhere, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True) as demo:
        try:
            banner = "".join(demo.stdout.readline() for _ in range(5))
            with httpx.Client(base_url=re.search(r"http\S+", banner)[0], trust_env=False, timeout=90) as web:
                assets = re.findall(r'"(static/[^"]+)"', web.get("").raise_for_status().text)
                assert "static/js/main.js" in assets
                assert all(web.get(asset).raise_for_status().content for asset in assets)
            # The history is in a ledger that the migrations have made.
            config = re.search(r"--config (\S+)", banner)[1]
            report = run(venv / "bin/gridnap", "report", "--format", "html", "--config", config, cwd=elsewhere)
            assert ("<html" in report, "kWh" in report) == (True, True)
        finally:
            demo.terminate()
    assert demo.returncode == 0


@pytest.mark.timeout(1200)
@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_empty_environment_gets_all_that_the_demo_needs(tmp_path, way):
    require_programs(shutil.which("git") or "git")
    source, venv, elsewhere = tmp_path / "source", tmp_path / "venv", tmp_path / "elsewhere"
    elsewhere.mkdir()
    commit_a_copy(source)
    run(sys.executable, "-m", "venv", "--without-pip", venv, cwd=elsewhere)
    origin = f"git+{source.as_uri()}"
    if way == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, source, cwd=elsewhere)
        [origin] = tmp_path.glob("gridnap-*.whl")
    pip = sys.executable, "-m", "pip", "--python", venv / "bin/python"
    run(*pip, "install", "--no-compile", "--constraint", ROOT / "requirements.lock", origin, cwd=elsewhere)
    assert_is_whole(venv, source)
    assert_runs_the_demo(venv, elsewhere)
    run(venv / "bin/python", "-c", f"import {', '.join(imported_libraries(source / 'controller'))}", cwd=elsewhere)
    shutil.rmtree(venv)  # pytest keeps its last folders, and this one is large


@pytest.mark.parametrize(
    ("name", "engine"), [("gridnap.toml", "sge"), ("gridnap-oar.toml", "oar"), ("gridnap-slurm.toml", "slurm")]
)
def test_each_engines_example_loads_as_it_is_and_with_its_commented_settings(tmp_path, name, engine):
    text = (ROOT / "config" / name).read_text()
    (tmp_path / name).write_text(re.sub(r"^# (?=\[|\w+ = )", "", text, flags=re.MULTILINE))
    plain, full = load_settings(ROOT / "config" / name), load_settings(tmp_path / name)
    assert (plain.pools, len(full.pools), bool(full.alerts)) == ((), 1, True)
    for settings in plain, full:
        [cluster] = settings.clusters
        assert (cluster.engine, settings.dry_run) == (engine, True)
        assert shared_devices(settings) + missing_devices(settings) == []
        open_engine(cluster, settings.ssh_of(cluster))
