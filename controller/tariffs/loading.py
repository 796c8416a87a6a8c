"""From the settings to the rates."""

from controller.settings.energy import EnergySettings
from controller.tariffs.rates import Rates


def load_rates(settings: EnergySettings) -> Rates:
    """Never raises. A series is read again once its file has changed."""
    return Rates(currency=settings.currency)
