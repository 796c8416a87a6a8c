"""The judgement of a node's processes. tests/lab/test_work_on_nodes.py has the real ones."""

import pytest

from controller.power.checks import check_logins_are_seen
from controller.power.node_program import OutdatedError, RefusedError, parse_survey
from controller.runner.local import Result
from tests.power.site import NODE, settings


def survey(text):
    return parse_survey(Result(0, f"{text}\nend".encode(), b""), "/inhibit")


def processes(before, after, more="", uptime_s=1000):
    """Each row has the pid, the parent, the state, the start and the CPU time in hundredths, and the name."""
    lines = []
    for at_s, rows in (uptime_s - 0.5, before), (uptime_s, after):
        lines += [f"sample {at_s}", *(f"process {row}" for row in ["1 0 S 0 0 init", *rows])]
    return survey("\n".join([*lines, more])).processes


@pytest.mark.parametrize(
    ("title", "users"),
    [
        ("sshd: alice@notty", {"alice"}),
        ("sshd: root", {"root"}),
        ("sshd-session: alice@pts/0,pts/1", {"alice"}),
        ("sshd-session: alice@example.org@internal-sftp", {"alice@example.org"}),
        ("sshd-session: alice [postauth]", set()),
        ("sshd: /usr/sbin/sshd -D [listener] 0 of 10-100 startups", set()),
        ("/usr/sbin/sshd -D", set()),
        ("sshd: [accepted]", set()),
        ("sshd-session: unknown [priv]", set()),
        ("sshd: alice [net]", set()),
    ],
)
def test_a_connection_counts_once_it_has_logged_in_unless_it_is_ours(title, users):
    rows = [f"9 1 S 0 0 {'sshd-session' if 'session' in title else 'sshd'}"]
    assert processes(rows, rows, f"title 9 {title}").connected_users() == users
    assert processes(rows, rows, f"title 9 {title}\nours 9").connected_users() == set()


@pytest.mark.parametrize(
    ("before", "after", "busy"),
    [
        (["5 1 S 0 900 slurmd"], ["5 1 R 0 903 slurmd"], []),
        (["5 1 S 0 900 solver"], ["5 1 S 0 1700 solver"], ["solver"]),
        (["5 1 D 0 900 cp"], ["5 1 D 0 901 cp"], ["cp"]),
        (["5 1 D 0 900 df"], ["5 1 D 0 900 df"], []),
        (["5 1 S 0 0 make", "6 5 R 9 500 cc"], ["5 1 S 0 540 make"], ["make"]),
        (["5 1 S 0 0 cron", "6 5 S 9 500 ended"], ["5 1 S 0 500 cron"], []),
        (["5 1 S 0 0 sshd"], ["5 1 S 0 40 sshd"], []),
        (["5 1 S 0 0 a-very-long-nam"], ["5 1 S 0 40 a-very-long-nam", "6 5 R 9 40 child"], []),
    ],
    ids=["daemon", "threads", "disk", "dead-mount", "short-children", "ended", "logins", "ignored"],
)
def test_what_is_plainly_busy(before, after, busy):
    assert processes(before, after).busy_programs(None, ["a-very-long-name"]) == busy


def test_a_users_computation_counts_between_two_steps_and_until_it_rests():
    def look(ticks, uptime_s, uid=1000):
        rows = [f"5 1 S 0 {ticks} steps"]
        return processes(rows, rows, f"owner 5 {uid}", uptime_s)

    first, second, third = look(50_000, 1000), look(53_000, 1060), look(53_010, 1120)
    assert first.busy_programs(None, ()) == second.busy_programs(first.users_only(), ()) == ["steps"]
    assert third.busy_programs(second.users_only(), ()) == []
    assert look(50_000, 1000, uid=0).busy_programs(None, ()) == []  # an engine's daemon, with its past jobs' time


def test_processes_that_cannot_be_seen_are_not_taken_for_none():
    with pytest.raises(OutdatedError, match="install the new one"):
        survey("uuid \nlink 1: lo")  # all that the first release's program says of an empty node
    with pytest.raises(RefusedError, match="other users' processes"):
        survey("sample 5\nprocess 70 69 S 0 0 sh")  # under hidepid


def test_nodes_that_nothing_looks_at_are_named():
    (finding,) = check_logins_are_seen(settings())
    assert finding.nodes == (NODE,) and "[ssh]" in finding.problem
    assert not [*check_logins_are_seen(settings({"ssh": {}}))]
    assert not [*check_logins_are_seen(settings(commands={"veto": ["true"]}))]
