"""These fail once pyipmi changes what we mend. test_ipmi.py has the mended sessions against real simulators."""

import hmac

import pytest
from pyipmi.interfaces import rmcp, rmcpplus

from controller.power import ipmi_patches


def test_pyipmi_still_derives_other_keys_for_suite_17_and_uses_our_class():
    suite, sik = rmcpplus.CIPHER_SUITES[17], b"k" * 32
    (theirs,) = rmcpplus.SessionKeys.__bases__
    ours = rmcpplus.SessionKeys(suite, sik)
    assert (ours.k1, ours.k2) == tuple(hmac.digest(sik, byte * 20, "sha256") for byte in (b"\x01", b"\x02"))
    assert vars(theirs(suite, sik)).keys() == vars(ours).keys()
    assert theirs(suite, sik).k1 != ours.k1, "the patch can go"
    assert "SessionKeys" in rmcpplus.RmcpPlus.establish_session.__code__.co_names


@pytest.mark.parametrize(("ours", "theirs"), [(ipmi_patches.Lan, rmcp.Rmcp), (ipmi_patches.LanPlus, rmcpplus.RmcpPlus)])
def test_a_session_still_opens_with_the_ping_that_we_leave_out(ours, theirs):
    assert ours.establish_session is theirs.establish_session
    assert "ping" in theirs.establish_session.__code__.co_names
    assert ours.ping is not theirs.ping


def test_pyipmi_still_has_all_that_we_override():
    for ours in (ipmi_patches.Lan, ipmi_patches.LanPlus):
        overrides = {name for name, value in vars(ours).items() if callable(value)} - {"_request"}
        assert overrides <= set(dir(rmcpplus.RmcpPlus))
