"""What energy costs and emits."""

from pydantic import Field

from controller.settings import values
from controller.settings.table import Table


class EnergySettings(Table):
    currency: str = "EUR"
    pue: float | None = Field(None, ge=1, le=5)
    timezone: values.TimeZone | None = None  # of tariffs, of series without one, and of a report's days
