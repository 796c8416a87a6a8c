"""What energy costs and emits."""

import re
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, PlainValidator, ValidationInfo, field_validator, model_validator

from controller.settings import values
from controller.settings.values import AnyCase, OneOrMore, Table
from controller.tariffs.units import Kind, parse_unit

_SERIES_KEYS = {"column", "date_order", "decimal", "fallback", "rows"}


class Figure(NamedTuple):
    number: float
    unit: str | None = None


def _figure(value: object) -> Figure:
    found = re.fullmatch(r"([€£$]?)\s*(-?\d{0,9}[.,]?\d{1,30}(?:e-\d{1,3})?)\s*([^\d\s.,].*)?", str(value).strip())
    if not found or not isinstance(value, str | int | float):
        raise ValueError(f'{value!r} is not a figure; write 0.25, "250 EUR/MWh", or {{ file = "series.csv" }}')
    if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", found[2]):
        raise ValueError(f"{found[2]} can be read in two ways; write it with a decimal point, or with no comma")
    return Figure(float(found[2].replace(",", ".")), found[1] + found[3] if found[3] else None)


AnyFigure = Annotated[Figure, PlainValidator(_figure)]


def _cells_by_column(value: object) -> tuple[tuple[str, str], ...]:
    """As pairs, since a series is remembered by its settings."""
    if not (isinstance(value, dict) and all(type(cell) in (str, int) for cell in value.values())):
        raise ValueError('should give a heading and its value, as in { Area = "DK1" }')
    return tuple((str(name), str(cell)) for name, cell in value.items())


class TariffHours(values.WeeklyWindow):
    rate: AnyFigure
    """The figure in these hours."""


class RateSettings(Table):
    base: AnyFigure | None = None
    """The figure outside any `hours`."""
    hours: Annotated[tuple[TariffHours, ...], Field(max_length=200), OneOrMore] = ()
    """Up to 200 windows. The first that covers a time gives its rate."""
    file: values.FilePath | None = None
    """A [series](tariffs.md#a-series) in CSV, plain or packed, in place of `base` and `hours`."""
    unit: str | None = None
    """Of bare figures here, and of a series that does not tell its own."""
    timezone: values.TimeZone | None = None
    """Of the hours, or of a series that does not tell its own. Default: `energy.timezone`."""
    column: str | int | None = None
    """A heading, or a number from 1, if several columns could hold the figure."""
    rows: Annotated[tuple[tuple[str, str], ...], BeforeValidator(_cells_by_column)] = ()
    """Chooses among several series in one file, as in `{ Area = "DK1" }`. A key is a heading, or a number from 1."""
    date_order: Annotated[Literal["dmy", "mdy", "ymd"], AnyCase] | None = None
    """`"dmy"`, `"mdy"` or `"ymd"`, if no date in the file settles what `01/02/2024` is."""
    decimal: Literal[".", ","] | None = None
    """`","` or `"."`, if no figure in the file settles what `1,234` is."""
    fallback: AnyFigure | None = None
    """For times without a figure, and while the file cannot be read. Without it, those are unknown, never zero."""

    @model_validator(mode="after")
    def _is_of_one_kind(self) -> Self:
        if self.file and (self.base or self.hours):
            raise ValueError("give either file, or base and hours; the figure for a file's gaps is fallback")
        if not (self.file or self.base):
            raise ValueError('add base = 0.25, which holds outside any hours, or file = "series.csv"')
        if not self.file and (stray := sorted(_SERIES_KEYS & self.model_fields_set)):
            raise ValueError(f"{stray[0]} is only for a series; add file, or drop it")
        return self

    def per_kwh(self, figure: Figure, kind: Kind, currency: str) -> float:
        unit = figure.unit or self.unit
        return figure.number * (parse_unit(unit, kind, currency).factor if unit else 1)


def _table_or_figure(given: object) -> object:
    if isinstance(given, dict | RateSettings):
        return given
    _figure(given)  # here, so that a fault is told under the key that was written
    return {"base": given}


class EnergySettings(Table):
    currency: str = "EUR"
    """A label. Nothing is converted, and a unit in another currency is refused."""
    pue: float | None = Field(None, ge=1, le=5)
    """The room's power usage effectiveness, from 1 to 5."""
    timezone: values.TimeZone | None = None
    """Of tariffs, of series that name none, and of a report's days. Default: the host's."""
    price: Annotated[RateSettings, BeforeValidator(_table_or_figure)] | None = None
    """A flat figure, as in `price = 0.25` for each kWh or `price = "250 EUR/MWh"`; or this table."""
    carbon: Annotated[RateSettings, BeforeValidator(_table_or_figure)] | None = None
    """A flat figure, as in `carbon = 160` for g/kWh; or a table like that of `price`."""

    @field_validator("price", "carbon")
    @classmethod
    def _has_known_units(cls, rate: RateSettings | None, info: ValidationInfo) -> RateSettings | None:
        kind: Kind = "price" if info.field_name == "price" else "carbon"
        currency = info.data.get("currency", "EUR")
        if rate:
            if rate.unit:
                parse_unit(rate.unit, kind, currency)
            for figure in filter(None, (rate.base, rate.fallback, *(hours.rate for hours in rate.hours))):
                if rate.per_kwh(figure, kind, currency) < 0 and kind == "carbon":
                    raise ValueError(f"{figure.number:g} is below zero; write the grams of CO2 for each kWh")
        return rate
