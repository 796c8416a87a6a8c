"""`gridnap stopped`."""

from controller.cli.logs import start_logging
from controller.cli.options import Config


def stopped(config: Config = None) -> None:
    """After a killed daemon, keep jobs off the sleepers that nothing would wake. Made for ExecStopPost."""
    from controller.daemon.offline.stop import after_lost_daemon
    from controller.settings.loading import load_settings

    start_logging("%(message)s")
    after_lost_daemon(load_settings(config))
