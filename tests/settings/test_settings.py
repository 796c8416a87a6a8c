"""Settings as people write them."""

import re
from pathlib import Path

import pytest

from controller.errors import UsageError
from controller.names import expand
from controller.settings.file import read_secret
from controller.settings.loading import load_settings
from controller.settings.values import parse_duration
from controller.settings.wiring import missing_devices, shared_devices

ROOT = Path(__file__).parents[2]
EXAMPLE = (ROOT / "config/gridnap.toml").read_text().replace('delay_budget = "20s"', 'idle = "10m"')


@pytest.fixture
def load(tmp_path):
    def load_text(text):
        (tmp_path / "gridnap.toml").write_bytes(text.encode())
        return load_settings(tmp_path / "gridnap.toml")

    return load_text


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("\n", "\r\n"),
        ("\n", "\r"),
        ("# Example", "\ufeff# Example"),
        ('"sge"', '" SGE"'),
        ('"10m"', '"10 Minutes"'),
        ('"10m"', '"9m60s"'),
        ("02:00:00:00:00:01", "02-00-00-00-00-01"),
        ("02:00:00:00:00:01", "0200.0000.0001"),
        ("02:00:00:00:00:01", "2:0:0:0:0:1"),
        ('"node[01-02]"', '["node01", "node02"]'),
        ('"node[01-02]"', '"node01, node02"'),
        ('"node[01-02]"', '"node[01 - 03]!node03"'),
        ('"mon-fri"', '"Monday - Thursday, FRI"'),
        ('"08:00"', "08:00:00"),
        ("[[cluster.nodes]]", "[cluster.nodes]"),
    ],
)
def test_another_spelling_gives_the_same_settings(load, old, new):
    assert old in EXAMPLE
    assert load(EXAMPLE.replace(old, new)) == load(EXAMPLE)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('idle = "10m"', 'idel = "10m"', "cluster[1].idel: unknown setting; did you mean idle?"),
        ('idle = "10m"', "idle = 10", 'cluster[1].idle: 10 has no unit; write "10s" or "10m"'),
        ('idle = "10m"', "idle = 10m", "not valid TOML"),
        ('idle = "10m"', "idle = \u201c10m\u201d", "Type the left double quotation mark there again"),
        ('idle = "10m"', 'poll = "0s"', "cluster[1].poll: should be greater than 0"),
        ('idle = "10m"', "dry_run = false", "cluster[1].dry_run: not a setting here; move it to the top of the file"),
        ('"sge"', '"pbs"', "cluster[1].engine: 'pbs' is not known to this version; write 'sge'"),
        ('engine = "sge"', "", 'cluster[1].engine: missing; add engine = "sge"'),
        ("[01-02]", "[01-02", "cluster[1].nodes[1].names: 'node[01-02' is not a node range"),
        ("[01-02]", "[1-999999999]", "names more than 100000 nodes"),
        ("00:00:01", "00:01", "cluster[1].nodes[1].mac.node01: '02:00:00:00:01' is not a MAC address"),
        ("bmc = {", "# {", "cluster[1].nodes[1]: IPMI needs bmc = "),
        ('password_file = "/etc/gridnap/bmc"', 'password = "hunter2"', "bmc.password: passwords do not belong"),
        ("idle = 95", "idle = true", "watts.idle: should be a number, not true"),
        ("idle = 95", f"idle = 0x{'f' * 5000}", "watts.idle: the number is too large"),
        ("idle = 95", f"idle = {'9' * 5000}", "a number has thousands of digits"),
        ("idle = 95", f"idle = {'[' * 40}{']' * 40}", "nested more than 32 deep"),
        ("idle = 95", f"idle = {'[' * 9000}", "nested more than 32 deep"),
        ("idle = 95", f"{'a.' * 90_000}a = 1", "nested more than 32 deep"),
        ("/etc/gridnap/known_hosts", "/dev/zero", "ssh.known_hosts: it is not a plain file"),
        ("/etc/gridnap/bmc", "/etc/\\u0000", "bmc.password_file: it has a NUL"),
        ('idle = "10m"', 'idle = "999999999d"', "is more than 100 years"),
        ('idle = "10m"', 'engine_timeout = "30d"', "is more than a week"),
        ('idle = "10m"', 'dispatch.spool = "spool"', "spool: write an absolute path"),
        ('"02:00:00:00:00:01"', "20000000001.0", "is a number; write a MAC address in quotes"),
        ("idle = 95", "idle = 500", "watts: expected off <= idle <= busy"),
        ("idle = 95", 'idle = "lots"', "watts.idle: should be a valid number"),
        ("watts =", 'commands.wake = "on {name}"\nwatts =', "commands.wake: no shell reads this; write a list"),
        ("dry_run = true", 'database = "postgres://u:hunter2@h/d"', 'database: write "mysql+pymysql://'),
        ("watts =", '[[cluster.nodes]]\nnames = "NODE02.x"\nsleep = "ssh"\nwake = "wol"\nwatts =', "named twice"),
    ],
    ids=lambda text: text[:40],
)
def test_a_bad_setting_gets_its_file_its_key_and_a_mend(load, old, new, message):
    with pytest.raises(UsageError) as raised:
        load(EXAMPLE.replace(old, new, 1))
    assert message in str(raised.value)
    assert all("gridnap.toml: " in line and "hunter2" not in line for line in str(raised.value).splitlines())


def test_all_bad_settings_are_reported_together(load):
    with pytest.raises(UsageError) as raised:
        load(EXAMPLE.replace('"10m"', '"soon"').replace("spare", "spares").replace('"wol"', '"wal"'))
    assert len(str(raised.value).splitlines()) == 3


def test_tables_that_disagree_are_reported_together(load):
    twice = "[[pool]]\n[[pool]]\n" + 2 * '[[circuit]]\nname = "a"\nwatts = 1\nnodes = "far"\n'
    with pytest.raises(UsageError) as raised:
        load(EXAMPLE + twice)
    assert [line.partition("gridnap.toml: ")[2] for line in str(raised.value).splitlines()] == [
        "two [[circuit]] tables have the same name; give each its own",
        "two [[pool]] tables have the same name; give each its own",
        "circuit a: far is not under cluster.nodes; name it there",
    ]


def test_a_flood_of_faults_is_cut_short(load):
    with pytest.raises(UsageError) as raised:
        load("".join(f"key{n} = 1\n" for n in range(5000)) + EXAMPLE)
    assert len(lines := str(raised.value).splitlines()) == 101 and lines[-1].endswith("and 4,900 more faults")


def test_a_time_zone_in_any_case_and_the_home_of_nobody(load):
    settings = load('state_dir = "~no-such-user"\n' + EXAMPLE.replace('idle = "10m"', 'timezone = "europe/paris"', 1))
    assert (settings.state_dir.name, str(settings.clusters[0].timezone)) == ("~no-such-user", "Europe/Paris")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_settings_and_secrets_as_windows_saves_them(load, tmp_path, encoding):
    (tmp_path / "saved").write_bytes(EXAMPLE.replace("\n", "\r\n").encode(encoding))
    assert load_settings(tmp_path / "saved") == load(EXAMPLE)
    (tmp_path / "saved").write_bytes(" pässword\r\n  \r\n".encode(encoding))
    assert read_secret(tmp_path / "saved") == " pässword"


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("read", [load_settings, read_secret])
def test_another_encoding_is_refused_with_the_way_to_convert_it(tmp_path, read, encoding):
    (tmp_path / "saved").write_bytes(("# Liège" if encoding == "cp1252" else "# Leuven").encode(encoding))
    with pytest.raises(UsageError, match=r"/saved: line 1 is not text in UTF-8; save the file as UTF-8, or .*iconv"):
        read(tmp_path / "saved")


def test_the_example_loads_as_it_is():
    assert load_settings(ROOT / "config/gridnap.toml").clusters[0].policy == "adaptive"


def test_ssh_is_not_used_without_its_table(load):
    with pytest.raises(UsageError, match=r"add an \[ssh\] table"):
        load(re.sub(r"\[ssh\].*?\n\n", "", EXAMPLE, flags=re.S))


def test_shared_and_missing_devices(load):
    settings = load(EXAMPLE.replace("00:02", "00:01").replace("{name}-bmc", "bmc").replace("[01-02]", "[01-03]"))
    assert [finding.nodes for finding in shared_devices(settings)] == [
        ("node01", "node02"),
        ("node01", "node02", "node03"),
    ]
    assert [finding.nodes for finding in missing_devices(settings)] == [("node03",)]


def test_relative_paths_start_at_the_settings_file(load, tmp_path):
    assert load('state_dir = "state"\n' + EXAMPLE).state_dir == tmp_path / "state"


def test_durations_and_ranges():
    assert [parse_duration(text) for text in ("1h30m", "0.5s", "200ms", 0, "2d")] == [5400, 0.5, 0.2, 0, 172800]
    assert expand("a[1-2] b07") == ["a1", "a2", "b07"]
    with pytest.raises(UsageError):
        expand("a;reboot")
