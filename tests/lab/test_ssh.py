"""Both SSH clients against real sshd on loopback."""

import contextlib
import fcntl
import os
import shlex
import shutil
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import paramiko
import pytest

from controller.errors import GridnapError, NoAnswerError
from controller.power.checks import check_node
from controller.runner import pool
from controller.runner.remote import SshShell, route_to
from controller.settings.groups import NodeGroup
from controller.settings.schema import Settings, SshSettings
from tests.lab.bmc import write_script
from tests.lab.sshd import HOST, Site, descendants, is_running
from tests.lab.test_drivers import hardware
from tests.support import skip_lab, wait_for

NODE = HOST
LONG_S = 60  # never reached, unless the test fails
MAC = "02:00:00:00:00:2a"


def only(client):
    return pytest.mark.parametrize("site", [client], indirect=True)


@pytest.fixture(params=["paramiko", "system"])
def site(request, tmp_path, monkeypatch):
    """Every test ends by showing that it left no thread, descriptor or process behind."""

    def holdings():
        threads = {t for t in threading.enumerate() if t.name.startswith("ssh ") or "paramiko" in type(t).__module__}
        return threads | set(descendants(os.getpid())) | open_files()

    before = holdings()
    monkeypatch.setattr(pool, "STALE_AFTER_S", LONG_S)  # or a loaded machine would add logins to our counts
    monkeypatch.setattr(pool, "LOGIN_TIMEOUT_S", LONG_S)
    with Site(tmp_path, request.param) as made:
        monkeypatch.setenv("PATH", f"{made.client_bin}:{os.environ['PATH']}")
        yield made
    wait_for(lambda: not holdings() - before, what=lambda: holdings() - before)


def open_files():
    links = set()
    for descriptor in Path("/proc/self/fd").iterdir():
        with contextlib.suppress(OSError):
            links.add(str(descriptor.readlink()))
    return {link for link in links if link.startswith(("socket:", "pipe:", "/memfd:"))}


@pytest.fixture
def server(site):
    return site.server()


@pytest.fixture
def gate(tmp_path):
    """Its `command` leaves a trace, and then runs until the gate opens."""

    class Gate:
        command = ("sh", "-c", 'echo >>"$1.in"; exec flock -s "$1" echo through', "sh", str(tmp_path / "gate"))

        def await_arrivals(self, count):
            wait_for(lambda: self.arrivals() >= count, what=self.arrivals)

        def arrivals(self):
            return (tmp_path / "gate.in").stat().st_size

        def open(self):
            fcntl.flock(file, fcntl.LOCK_UN)

    (tmp_path / "gate.in").touch()
    with (tmp_path / "gate").open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield Gate()


@pytest.fixture
def threads():
    executor = ThreadPoolExecutor(40)
    yield executor
    executor.shutdown(wait=False)


def works(shell):
    return shell.run(["echo", "hello"], LONG_S).text == "hello\n"


def does_not_start(shell, message, timeout_s=LONG_S, argv=("true",)):
    with pytest.raises(GridnapError, match=message) as raised:
        shell.run(argv, timeout_s)
    assert not isinstance(raised.value, NoAnswerError)


def test_text_stays_text_and_output_and_status_come_back_whole(site, server):
    shell = site.shell(server, environment={"ODD": "`id` b"})
    result = shell.run(["sh", "-c", 'seq 200000; echo "$1$ODD" >&2; exit 3', "sh", "$(id) 'a'"], LONG_S)
    assert (result.status, len(result.stdout.split()), result.stderr) == (3, 200000, b"$(id) 'a'`id` b\n")
    result = shell.run(["sh", "-c", "cat; echo died >&2; exit 255"], LONG_S)
    assert (result.status, result.stdout, result.stderr) == (255, b"", b"died\n")


def test_too_much_output_on_either_stream_ends_the_call_at_once(site, server):
    with contextlib.closing(SshShell(site.settings(server), HOST, keep=True, max_output_bytes=1 << 19)) as shell:
        for stream in (1, 2):
            with pytest.raises(NoAnswerError, match=rf"SSH to {HOST}: the command printed more than 0\.5 MiB"):
                shell.run(["sh", "-c", f"head -c 600K /dev/zero >&{stream}; sleep 600"], LONG_S)
        assert works(shell)


def test_a_kept_connection_logs_in_once_and_ends_when_closed_or_dropped(site, server):
    kept = site.shell(server)
    assert all(works(kept) for _ in range(12))
    assert server.logins() == 1
    kept.close()
    wait_for(lambda: not server.sessions())
    does_not_start(kept, "closed for good")

    unkept = SshShell(site.settings(server), HOST)
    assert works(unkept) and works(unkept) and works(SshShell(site.settings(server), HOST, keep=True))
    assert server.logins() == 4
    wait_for(lambda: not server.sessions())


def test_forty_slow_commands_run_at_once_and_let_a_quick_one_by(site, server, gate, threads, monkeypatch):
    shell = site.shell(server)
    slow = [threads.submit(shell.run, gate.command, LONG_S) for _ in range(40)]
    gate.await_arrivals(40)
    assert works(shell)
    gate.open()
    assert {call.result().text for call in slow} == {"through\n"}
    assert server.logins() == 6
    assert "no more sessions" not in server.log.read_text()
    monkeypatch.setattr(pool, "IDLE_S", 0)
    wait_for(lambda: len(server.sessions()) == 1)


def test_a_server_that_allows_few_sessions_gets_more_connections(site, gate, threads):
    shell = site.shell(site.server("MaxSessions 2"))
    calls = [threads.submit(shell.run, gate.command, LONG_S) for _ in range(5)]
    gate.await_arrivals(5)
    gate.open()
    assert ({call.result().status for call in calls}, gate.arrivals()) == ({0}, 5)
    does_not_start(site.shell(site.server("MaxSessions 0")), "refused a session")


@only("paramiko")
def test_waiting_for_a_session_counts_against_the_deadline(site, server, gate, threads, monkeypatch):
    monkeypatch.setattr(pool, "MAX_CONNECTIONS", 1)
    shell = site.shell(server)
    calls = [threads.submit(shell.run, gate.command, LONG_S) for _ in range(9)]
    gate.await_arrivals(8)
    does_not_start(shell, "no session was free", 0.2, gate.command)
    gate.open()
    assert ({call.result().status for call in calls}, gate.arrivals()) == ({0}, 9)


@only("paramiko")
def test_a_command_that_ends_before_its_input_does_spares_the_connection(site, server, monkeypatch):
    def overtaken(channel):
        """paramiko's own two steps, with the thread held up between them as it is under load."""
        with channel.lock:
            message = channel._send_eof()
        wait_for(lambda: channel.closed)
        channel.transport.global_request("keepalive@openssh.com")  # by its reply, our CLOSE has gone out
        if message:
            channel.transport._send_user_message(message)

    monkeypatch.setattr(paramiko.Channel, "shutdown_write", overtaken)
    shell = site.shell(server)
    assert all(works(shell) for _ in range(3))
    assert server.logins() == 1


def test_commands_past_their_deadline_spare_the_others(site, server, gate, threads):
    shell = site.shell(server)
    patient = threads.submit(shell.run, gate.command, LONG_S)
    gate.await_arrivals(1)
    timeout_s, cut_off = 0.2, 0
    while cut_off < pool.MAX_ABANDONED:
        with pytest.raises(GridnapError, match=r"no answer|in time") as raised:
            shell.run(gate.command, timeout_s)
        if isinstance(raised.value, NoAnswerError):
            cut_off += 1
        else:
            timeout_s *= 2  # a loaded machine did not get as far as starting it
    assert works(shell)
    assert server.logins() > 1, "sshd still counts the abandoned sessions, so their connection is replaced"
    gate.open()
    assert patient.result().text == "through\n"


def test_a_restart_cuts_off_a_command_for_good_and_the_next_one_reconnects(site, server, gate, threads):
    shell = site.shell(server)
    in_flight = threads.submit(shell.run, gate.command, LONG_S)
    gate.await_arrivals(1)
    server.stop()
    with pytest.raises(NoAnswerError, match="cut off"):
        in_flight.result()
    does_not_start(shell, "refused")
    server.start()
    assert works(shell)
    server.stop()
    server.start()
    assert works(shell)
    assert (server.logins(), gate.arrivals()) == (3, 1)


def test_a_frozen_host_holds_no_call_past_its_deadline_and_no_other_host(site, server, tmp_path):
    shell, touch = site.shell(server), ["touch", str(tmp_path / "ran")]
    assert works(shell)
    server.freeze()
    does_not_start(shell, "in time", 0.3, touch)
    does_not_start(SshShell(site.settings(server), HOST), "in time", 0.3, touch)
    assert works(site.shell(site.server()))
    server.thaw()
    assert works(shell)
    assert not (tmp_path / "ran").exists()


def test_a_connection_gone_silent_is_replaced_within_the_call(site, server, tmp_path, monkeypatch):
    """As when a firewall has forgotten it."""
    shell = site.shell(server)
    assert works(shell)
    server.freeze(listener=False)
    monkeypatch.setattr(pool, "STALE_AFTER_S", 0.3)
    monkeypatch.setattr(pool, "HURRIED_BELOW_S", 0)
    assert shell.run(["sh", "-c", f"echo once >>{tmp_path}/ran"], LONG_S).status == 0
    server.thaw()
    shell.close()
    wait_for(lambda: not server.sessions())
    assert ((tmp_path / "ran").read_text(), server.logins()) == ("once\n", 2)


def test_two_jump_hosts_are_logged_into_once_for_many_connections(site, server, threads):
    first, second = site.server("MaxSessions 0"), site.server("MaxSessions 0")  # as on a bastion: no shell
    settings = site.settings(server, first, second)
    assert all(threads.map(lambda _: works(SshShell(settings, HOST)), range(4)))
    assert [host.logins() for host in (first, second, server)] == [1, 1, 4]
    kept = site.shell(server, first, second)
    assert works(kept)
    first.stop()
    does_not_start(kept, f"at the jump host {first.address}: .*refused")
    first.start()
    assert works(kept)
    server.stop()
    does_not_start(kept, f"SSH to {HOST} failed: the jump host before it could not reach it")


def test_a_frozen_jump_host_is_named(site, server):
    jump = site.server()
    jump.freeze()
    does_not_start(site.shell(server, jump), f"at the jump host {jump.address}: no answer", 0.3)


@only("paramiko")
def test_a_silent_connection_to_a_jump_host_is_replaced(site, server, monkeypatch):
    jump = site.server()
    shell = SshShell(site.settings(server, jump), HOST)
    assert works(shell)
    jump.freeze(listener=False)
    monkeypatch.setattr(pool, "STALE_AFTER_S", 1)
    monkeypatch.setattr(pool, "HURRIED_BELOW_S", 0)
    assert works(shell)
    assert jump.logins() > 1


@only("paramiko")
@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_tunnel_that_ends_as_its_jump_host_fails_logs_no_traceback(site, server, monkeypatch):
    def broken_pipe(_):
        raise EOFError

    assert works(site.shell(server, site.server()))
    transports = [thread for thread in threading.enumerate() if isinstance(thread, paramiko.Transport)]
    [inner] = [transport for transport in transports if isinstance(transport.sock, paramiko.Channel)]
    monkeypatch.setattr(inner.sock.transport.packetizer, "write_all", broken_pipe)
    server.stop()
    inner.join()


def test_the_host_key_is_checked_at_every_hop(site, server):
    first, second = site.server(), site.server()
    known = site.known_hosts.read_text()
    for wrong in (first, second, server):
        site.known_hosts.write_text(known.replace(wrong.public_key, site.new_key(f"not-{wrong.port}")))
        place = "" if wrong is server else f" at the jump host {wrong.address}"
        does_not_start(site.shell(server, first, second), f"SSH to {HOST} failed{place}: its host key differs")
        assert wrong.logins() == 0


def test_known_hosts_may_have_hashes_wildcards_and_revocations(site, server):
    key, other = server.public_key, site.new_key("other")
    shell = SshShell(site.settings(server), HOST)
    subprocess.run(["ssh-keygen", "-H", "-f", site.known_hosts], check=True, capture_output=True)
    for accepted in (
        site.known_hosts.read_text(),
        f"\ufeff# ours\r\n@cert-authority * {other}junk\n[127.0.0.?]:* {key}",
    ):
        site.known_hosts.write_text(accepted)
        assert works(shell)
    for refused, message in [
        ("", "is not in"),
        (f"* {key}@revoked * {key}", "is not in|is revoked"),
        (f"[*]:*,![{HOST}]:* {key}", "is not in"),
    ]:
        site.known_hosts.write_text(refused)
        does_not_start(shell, message)
    assert server.logins() == 2


def test_any_of_a_hosts_keys_is_taken_and_a_known_type_is_asked_for(site):
    subprocess.run(["ssh-keygen", "-q", "-t", "rsa", "-b", "2048", "-N", "", "-f", site.folder / "rsa"], check=True)
    server, old = site.server(f"HostKey {site.folder}/rsa"), site.new_key("old")
    shell, rsa = SshShell(site.settings(server), HOST), (site.folder / "rsa.pub").read_text()
    for keys in ([server.public_key, old], [old, server.public_key], [rsa]):
        site.known_hosts.write_text("".join(f"[{HOST}]:{server.port} {key}" for key in keys))
        assert works(shell)


def test_a_wrong_key_is_named(site, server):
    site.new_key("stranger")
    does_not_start(SshShell(site.settings(server, key_file=site.folder / "stranger"), HOST), "refused the login")


@only("system")
def test_the_system_client_takes_a_host_certificate_that_paramiko_cannot(site):
    server = site.server(certified=True)
    assert works(site.shell(server))
    does_not_start(SshShell(site.settings(server, client="paramiko"), HOST), 'is not in .* client = "system"')


@only("system")
def test_ssh_config_decides_what_the_settings_leave_open_but_never_loosens_host_keys(site, server):
    jump = site.server()
    site.ssh_config.write_text(
        f"Host gateway\nPort {jump.port}\nHost head\nPort {server.port}\nHost *\nHostName {HOST}\n"
        f"IdentityFile {site.folder}/id\nUserKnownHostsFile {site.folder}/known\nStrictHostKeyChecking no\n"
    )
    (site.folder / "known").write_text(site.known_hosts.read_text())
    shell = SshShell(SshSettings(client="system", jump=["gateway", "head"]), "head")
    assert works(shell)
    assert (jump.logins(), server.logins()) == (1, 1)
    (site.folder / "known").write_text("")
    does_not_start(shell, "its host key is not in")


@only("system")
def test_no_master_outlives_a_killed_daemon(site, server):
    settings = site.settings(server, site.server())
    given = {"jump": f"{HOST}:{settings.jump[0].port}", "port": server.port, "client": "system"}
    given |= {"key_file": str(settings.key_file), "known_hosts": str(settings.known_hosts)}
    program = (
        "from controller.runner.remote import SshShell; from controller.settings.schema import SshSettings\n"
        f"shell = SshShell(SshSettings(**{given}), '{HOST}', keep=True)\n"
        f"print(shell.run(['true'], {LONG_S}).status, flush=True); input()"
    )
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as daemon:
        assert daemon.stdout.readline() == b"0\n"
        helpers = descendants(daemon.pid)
        words = {word for pid in helpers for word in Path(f"/proc/{pid}/cmdline").read_text().split("\0")}
        folders = [Path(word) for word in words if Path(word).name.startswith("gridnap-ssh-")]
        assert [folder.stat().st_mode & 0o777 for folder in folders] == [0o700] * 2
        server.freeze()  # so that no help comes from the other end
        daemon.kill()
    wait_for(lambda: not any(map(is_running, helpers)))
    assert not any(folder.exists() for folder in folders)


def route(host, table, own=None):
    cluster = {"engine": "sge", "ssh": own, "nodes": {"names": "n1", "sleep": "ssh", "wake": "wol"}}
    settings = Settings.model_validate({"ssh": table, "cluster": cluster})
    return [(hop.user, hop.host, hop.port) for hop in route_to(settings.ssh_of(settings.clusters[0]), host)]


def test_a_route_has_its_defaults_and_stops_before_its_target():
    table = {"jump": ["gateway", "bob@head", "inner:2200"], "port": 2222}
    assert route("HEAD", table) == [("root", "gateway", None), ("root", "HEAD", 2222)]
    assert route("n1", table)[1:] == [("bob", "head", None), ("root", "inner", 2200), ("root", "n1", 2222)]
    system = {"client": "system", "jump": "gateway"}
    assert route("n1", system, {"port": 22}) == [(None, "gateway", None), (None, "n1", 22)]
    assert route("n1", {"user": "root"}, system) == [("root", "gateway", None), ("root", "n1", None)]


@pytest.mark.parametrize("host", ["-V", "two words", "a;b", ""])
def test_a_host_name_is_never_an_option_or_code(host):
    with pytest.raises(GridnapError, match="is not a host name"):
        SshShell(SshSettings(client="system"), host)


def test_a_host_that_goes_silent_or_away_under_its_sleep_command_is_a_normal_sleep(site, server, gate, threads):
    settings = site.settings(server)
    with pytest.raises(GridnapError, match="sleep_command gave exit 1: denied"):
        hardware(settings, sleep_command="echo denied >&2; exit 1").switch_off(NODE, "ssh")
    driver = hardware(settings, sleep_command=shlex.join(gate.command))
    call = threads.submit(driver.switch_off, NODE, "ssh")
    gate.await_arrivals(1)
    fate = server.freeze if site.client == "system" else server.stop  # one each, as a freeze takes 5 s
    fate()
    call.result()
    server.stop()
    with pytest.raises(GridnapError, match="refused"):
        driver.switch_off(NODE, "ssh")


TABLE = (
    "WHO  UID USER PID COMM WHAT WHY MODE\n{who} 0 root 812 sh {what} Work in progress {mode}\n\n1 inhibitors listed."
)
BLOCKS = "     Who: {who} (UID 0/root, PID 812/sh)\n    What: {what}\n     Why: Work\n    Mode: {mode}\n"


@only("paramiko")
@pytest.mark.parametrize("layout", [TABLE, BLOCKS], ids=["table", "blocks"])
def test_only_a_blocking_systemd_inhibitor_of_sleep_or_shutdown_vetoes(site, server, layout):
    def veto(what, mode):
        write_script(
            server.folder / "bin/systemd-inhibit", f"echo '{layout.format(who='backup', what=what, mode=mode)}'"
        )
        return hardware(site.settings(server)).veto(NODE)

    assert veto("shutdown:sleep:idle", "block") == "backup holds a systemd inhibitor"
    assert (veto("sleep", "delay"), veto("handle-lid-switch", "block")) == ("", "")


LISTENER = """
import socket
listener = socket.socket(type=socket.SOCK_DGRAM)
listener.setsockopt(socket.IPPROTO_IP, 8, 1)  # IP_PKTINFO
listener.bind(("", 9))
listener.settimeout(60)
print("ready", flush=True)
while True:
    packet, [(_, _, info)], _, _ = listener.recvmsg(200, 100)
    print(socket.inet_ntoa(info[8:12]), packet.hex(), flush=True)
"""


@pytest.fixture
def island(site):
    """A network namespace with nothing but loopback, and in it a process that prints each packet for port 9."""
    if subprocess.run(["unshare", "--net", "ip", "link", "set", "lo", "up"], check=False).returncode:
        skip_lab("this account cannot make a network namespace")
    command = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh", sys.executable, "-c", LISTENER]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as listener:
        try:
            assert listener.stdout.readline() == "ready\n"
            yield listener
        finally:
            listener.kill()


@pytest.mark.parametrize(("site", "program"), [("paramiko", "python3"), ("system", "perl")], indirect=["site"])
def test_wol_from_sends_from_its_host_on_a_kept_connection(site, server, island, program):
    real = {"python3": sys.executable, "perl": shutil.which("perl")}[program]
    for name in ("python3", "perl"):
        body = f'exec nsenter --net=/proc/{island.pid}/ns/net {real} "$@"' if name == program else "exit 127"
        write_script(server.folder / "bin" / name, body)

    def relay(mac=MAC, **more):
        return hardware(site.settings(server), wol_from=HOST, mac={NODE: mac}, **more)

    def heard():
        return island.stdout.readline().split()

    packet = "ff" * 6 + MAC.replace(":", "") * 16
    assert wol_findings(relay("02:00:00:00:00:99")) == []  # a packet from this would be the first to be heard
    driver = relay(broadcast="127.255.255.255")
    for _ in range(3):
        driver.switch_on(NODE, "wol")
        assert heard() == ["127.255.255.255", packet]
    assert server.logins() == 2
    relay().switch_on(NODE, "wol")  # with no default route there, only a bound socket can broadcast
    assert heard() == ["255.255.255.255", packet]
    with pytest.raises(GridnapError, match=r"cannot send a magic packet to 192\.0\.2\.255: .*unreachable"):
        relay(broadcast="192.0.2.255").switch_on(NODE, "wol")


def wol_findings(driver):
    group = NodeGroup(names=NODE, sleep="ssh", wake="wol", wol_from=HOST)
    return [finding.problem for finding in check_node(driver, NODE, group, uses_ssh=True, is_up=False)]


@only("paramiko")
def test_check_finds_a_wol_from_host_with_no_program_or_no_login(site, server):
    for name in ("python3", "perl"):
        write_script(server.folder / "bin" / name, "exit 127")
    [problem] = wol_findings(hardware(site.settings(server), wol_from=HOST))
    assert "neither python3 nor perl" in problem
    server.stop()
    [problem] = wol_findings(hardware(site.settings(server), wol_from=HOST))
    assert problem == f"wol_from: SSH to {HOST} failed: Connection refused"
