"""Usual jobs and hosts are told by patterns. That must give what lxml alone gives, and must spare lxml the work."""

import random
import re
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from controller.errors import GridnapError
from controller.gridengine.sge import qhost, qstat, state
from controller.gridengine.sge.reader import Reader
from controller.gridengine.unreadable import Skipped
from tests.gridengine.large_sge import LargeCluster
from tests.gridengine.test_engine_input import damaged
from tests.support import FIXTURES

PARSERS = {"qstat.xml": qstat.parse_listing, "qhost.xml": qhost.parse_hosts}
FILES = sorted(path for name in PARSERS for path in [FIXTURES / "ocs" / name, *FIXTURES.glob(f"sge/*/{name}")])
_NOTHING = re.compile(rb"(?!)")


def outcome(name, content):
    try:
        return PARSERS[name](content, skipped := Skipped()), skipped
    except GridnapError as error:
        return str(error).partition("cut or garbled")[:2]  # lxml's own words depend on where its buffer ends


def assert_as_by_lxml(name, content):
    quick = outcome(name, content)
    with mock.patch.object(qstat, "USUAL_JOB", _NOTHING), mock.patch.object(qhost, "_USUAL_HOST", _NOTHING):
        assert quick == outcome(name, content)


def test_saved_output_reads_the_same():
    for path in FILES:
        assert_as_by_lxml(path.name, path.read_bytes())


@given(data=st.data())
def test_damaged_output_reads_the_same(data):
    path = data.draw(st.sampled_from([path for path in FILES if path.stat().st_size]))
    assert_as_by_lxml(path.name, data.draw(damaged(path.read_bytes())))


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("qstat.xml", b'state="running"', b'state="pending"'),
        ("qstat.xml", b'state="pending"', b'state="running"'),
        ("qstat.xml", b"<name>all.q@", b"<name>@"),
        ("qstat.xml", b"</JAT_prio>", b"</JAT_ntix>"),
        ("qstat.xml", b"<JB_name>", b"<JB_name>%lt;"),
        ("qstat.xml", b"</full_job_name>", b"</full_job_name><JB_name>other</JB_name><tasks>1-3</tasks>"),
        ("qstat.xml", b"</full_job_name>", b"</full_job_name><queue_name>all.q@node2</queue_name>"),
        ("qstat.xml", b"</full_job_name>", b"</full_job_name><!--"),
        ("qstat.xml", b"</job_list>", b""),
        ("qhost.xml", b"'hl'>", b"'hl'> "),
        ("qhost.xml", b"'hl'>", b"'hl'>&#xe000;"),
        ("qhost.xml", b"'hl'>", b"'hl'>\xee\x80\x80"),
        ("qhost.xml", b"</hostvalue>", b"</hostvalue><!-- >--</ -->"),
        ("qhost.xml", b"</hostvalue>", b"</queuevalue>"),
    ],
)
def test_what_only_looks_usual_reads_the_same(name, old, new):
    whole = (FIXTURES / "ocs" / name).read_bytes()
    assert old in whole
    assert_as_by_lxml(name, whole.replace(old, new))
    assert_as_by_lxml(name, new.join(whole.rsplit(old, 1)))


def test_a_refusal_names_the_line_of_the_whole_output():
    whole = (FIXTURES / "ocs/qstat.xml").read_bytes().rstrip()
    with pytest.raises(GridnapError, match=f", line {len(whole.splitlines())},"):
        qstat.parse_listing(whole.removesuffix(b"</job_info>") + b"</other>")


def test_a_reading_works_out_only_what_is_new_though_every_priority_has_changed():
    engine = LargeCluster(100, 1000, busy_share=1.0)
    reader = Reader(engine, engine.names)
    earlier = {job.id for job in reader.read().jobs}
    engine.move_on(random.Random(1))
    engine.listing = engine.listing.replace(b"<JAT_prio>0.", b"<JAT_prio>1.")
    with (
        mock.patch.object(qstat, "_job_entry", wraps=qstat._job_entry) as jobs_walked,
        mock.patch.object(qhost, "_report", wraps=qhost._report) as hosts_walked,
        mock.patch.object(state, "_job", wraps=state._job) as jobs_made,
    ):
        new = {job.id for job in reader.read().jobs} - earlier
    assert (jobs_walked.call_count, hosts_walked.call_count, jobs_made.call_count) == (0, 0, len(new))
    assert new
