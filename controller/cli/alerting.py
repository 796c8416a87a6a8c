"""Alerts beside the daemon, and `gridnap alert`, which speaks for a daemon that cannot."""

import contextlib
import logging
from collections.abc import Callable, Iterator, Mapping

from controller import names
from controller.daemon import client, incidents
from controller.daemon.incidents import Incident
from controller.daemon.notify.alerts import Alerts
from controller.daemon.notify.destinations import Message, destinations_of
from controller.daemon.runtime import Daemon
from controller.errors import GridnapError, UsageError
from controller.settings.schema import Settings
from controller.state.store import StateStore

log = logging.getLogger(__name__)


@contextlib.contextmanager
def alerting(daemon: Daemon, *, is_reloaded: bool, will_reload: Callable[[], bool]) -> Iterator[None]:
    """A reload is no incident, unless the daemon fails to come back from it."""
    settings = daemon.settings.alerts
    if settings is None:
        yield
        return
    destinations, problems = destinations_of(settings)  # which must not keep the sleepers asleep
    alerts = Alerts(destinations, StateStore(daemon.settings.state_dir))

    def find(known: Mapping[str, Incident]) -> dict[str, Incident] | None:
        if stop := daemon.why_stopped():
            return {**known, "cycles": Incident("gridnap has stopped deciding", stop)}
        with daemon.state(timeout_s=5.0) as state:
            return incidents.find(state, known, settings.blind_after_s) if state else None

    daemon.more_warnings.append(lambda: [*problems, *alerts.errors()])
    alerts.watch(find, is_reloaded=is_reloaded)
    try:
        yield
    finally:
        sleepers = daemon.owned_nodes()
        how = "it was stopped" + (f" with {names.fold(sleepers)} asleep" if sleepers else "")
        for failure in () if will_reload() else alerts.tell_of_stop(how):
            log.warning("%s", failure)


def send_alert(settings: Settings, *, is_test: bool) -> str:
    if settings.alerts is None:
        raise UsageError("the settings have no [alerts] table")
    destinations, errors = destinations_of(settings.alerts)
    if is_test:
        for destination in destinations:
            try:
                destination.send(Message("a test", "Alerts from gridnap reach you.", is_recovery=True))
            except GridnapError as error:
                errors.append(str(error))
        said = f"A test went to {', '.join(destination.name for destination in destinations)}."
    elif _daemon_answers(settings):
        said = "The daemon runs, and sends its own alerts."
    else:
        errors += Alerts(destinations, StateStore(settings.state_dir)).tell_of_stop("it does not answer")
        said = "The daemon does not answer, and that has been told."
    if errors:
        raise GridnapError("\n".join(errors))
    return said


def _daemon_answers(settings: Settings) -> bool:
    try:
        client.call(settings.state_dir, "status")
    except GridnapError:
        return False
    return True
