"""`check` reports each secret that everyone can read."""

import json
import tempfile
from pathlib import Path

import pytest

from controller.daemon.checks.secret_files import SECRET_FILE_KEY, exposed_secret_files, exposed_settings
from controller.settings.loading import keys_by_table, load_settings
from tests.support import gridnap

NODES = '[[cluster.nodes]]\nnames = "n1"\nsleep = ["command"]\nwake = ["command"]\ncommands.wake = ["true"]\n'
PLAIN = f'[[cluster]]\nengine = "sge"\n{NODES}commands.sleep = ["true"]\n'
EVERY_KIND = """
state_dir = "."
database = "mysql://gridnap@localhost/gridnap"
database_password_file = "database"
ssh = { key_file = "key", known_hosts = "public" }
alerts.urls_file = "urls"
mail = { recipients = ["a@b.org"], sender = "b@b.org", user = "b", password_file = "mail", ca_file = "public" }
[[pdu]]
name = "a"
address = "pdu-a"
model = "apc-rpdu2"
snmp = { community_file = "community", write_community_file = "write" }
[[ups]]
name = "u"
address = "ups"
snmp = { user = "u", auth_password_file = "auth", privacy_password_file = "privacy" }
[[cluster]]
engine = "sge"
ssh.key_file = "own_key"
[[cluster.nodes]]
names = "n[1-9]"
sleep = ["ipmi"]
wake = ["ipmi"]
bmc = { address = "{name}-bmc", user = "admin", password_file = "bmc" }
"""
SECRETS = [
    "database",
    "key",
    "urls",
    "mail",
    "community",
    "write",
    "auth",
    "privacy",
    "own_key",
    "bmc",
    "pilots.secret",
]


@pytest.fixture
def folder():
    """Unlike pytest's own, anyone can enter it."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        Path(name).chmod(0o755)
        yield Path(name)


def write(path, text="hunter2", mode=0o644):
    path.write_text(text)
    path.chmod(mode)
    return path


def test_every_kind_of_secret_file_is_reported_once_until_it_is_closed(folder):
    for name in (*SECRETS, "public"):
        write(folder / name)
    settings = load_settings(write(folder / "gridnap.toml", EVERY_KIND))
    findings = list(exposed_secret_files(settings))
    assert sorted(own.problem.rpartition("/")[2] for own in findings if own.is_fault) == sorted(SECRETS)
    assert f"chmod o-r {folder}/bmc" in str(findings)
    assert not list(exposed_settings(folder / "gridnap.toml"))
    folder.chmod(0o750)
    assert [own.is_fault for own in exposed_secret_files(settings)] == [False] * len(SECRETS)
    for name in SECRETS:
        (folder / name).chmod(0o640)
    assert not list(exposed_secret_files(settings))


def test_each_setting_that_names_a_file_is_known_to_hold_a_secret_or_none():
    named = {key for keys in keys_by_table().values() for key in keys if key.endswith("_file")}
    assert {key for key in named if not SECRET_FILE_KEY.search(key)} == {"ca_file", "inhibit_file"}


def test_a_default_ssh_key_is_judged_by_the_file_that_its_link_leads_to(folder, monkeypatch):
    monkeypatch.setenv("HOME", str(folder))
    (folder / ".ssh").mkdir(mode=0o700)
    (folder / ".ssh/id_ed25519").symlink_to(write(folder / "key"))
    settings = load_settings(write(folder / "gridnap.toml", f'state_dir = "."\n[ssh]\n{PLAIN}'))
    assert [own.problem for own in exposed_secret_files(settings)] == [
        f"everyone can read the SSH key {folder}/.ssh/id_ed25519"
    ]


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ('database = "mysql://gridnap:hunter2@localhost/gridnap"', "database"),
        ('database = "mysql://gridnap@localhost/gridnap?password=hunter2"', "database"),
        ('alerts.urls = ["json://localhost", "mmost://localhost/hunter2hunter2hunter2hunter2"]', "alerts.urls"),
        ('alerts.urls = "mailto://me:hunter2@example.org"', "alerts.urls"),
        ('[[cluster]]\nenvironment.SLURM_JWT = "hunter2"', "cluster[1].environment.SLURM_JWT"),
        ('commands.wake = ["ipmitool", "-H", "{name}", "-P", "hunter2", "power", "on"]', "commands.wake"),
        ('commands.wake = ["ipmitool", "-H", "{name}", "-f", "/etc/gridnap/bmc", "power", "on"]', None),
        ('alerts.urls = ["json://localhost:8080/hook", "mailto://example.org?to=me@example.org"]', None),
        ('database = "mysql://gridnap@localhost:3306/gridnap"\nssh.jump = "admin@head:2222"', None),
    ],
)
def test_settings_that_hold_a_secret_are_reported_without_it(folder, text, key):
    path = write(folder / "gridnap.toml", text)
    findings = list(exposed_settings(path))
    expected = [f"everyone can read {path}, which has a secret in {key}"] if key else []
    assert ([own.problem for own in findings], "hunter2" in str(findings)) == (expected, False)
    path.chmod(0o640)
    assert not list(exposed_settings(path))


def test_check_has_both_as_faults(folder):
    top = 'state_dir = "."\nalerts = { urls = "json://me:hunter2@localhost", urls_file = "urls" }\n'
    write(folder / "urls", "json://localhost")
    checked = gridnap("check", "--json", "--config", write(folder / "gridnap.toml", top + PLAIN), env={"PATH": ""})
    faults = [own["problem"] for own in json.loads(checked.stdout)["findings"] if own["is_fault"]]
    assert [problem for problem in faults if "everyone" in problem] == [
        f"everyone can read {folder}/gridnap.toml, which has a secret in alerts.urls",
        f"everyone can read the urls_file {folder}/urls",
    ]
