"""How often devices are read, and how long their samples are kept."""

from pydantic import Field

from controller.settings import values
from controller.settings.table import Table


class MeterSettings(Table):
    enabled: bool = True
    every_s: values.PositiveSeconds = Field(60.0, alias="every")
