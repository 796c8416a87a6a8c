import pytest

from controller.power.redfish_http import log_out_of_all
from tests.power.redfish_mock import PASSWORD, USER, RedfishMock
from tests.power.site import settings


@pytest.fixture
def site(tmp_path):
    (tmp_path / "password").write_text(PASSWORD)

    def with_bmc(address, **more):
        bmc = {"address": address, "user": USER, "password_file": tmp_path / "password", **more}
        return settings(sleep="redfish", wake="redfish", bmc=bmc)

    yield with_bmc
    log_out_of_all()


@pytest.fixture
def mock():
    with RedfishMock() as server:
        yield server
