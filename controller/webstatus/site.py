"""What every route works with."""

from typing import NamedTuple

import flask

from controller.daemon.runtime import Daemon
from controller.webstatus.past import Past
from controller.webstatus.present import Present


class Site(NamedTuple):
    daemon: Daemon
    present: Present
    past: Past


def site() -> Site:
    own: Site = flask.current_app.extensions["gridnap"]
    return own
