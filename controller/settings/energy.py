"""What energy costs and emits."""

import re
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, PlainValidator, ValidationInfo, field_validator, model_validator

from controller.settings import values
from controller.settings.table import AnyCase, OneOrMore, Table
from controller.tariffs.units import Kind, parse_unit

_SERIES_KEYS = {"column", "date_order", "decimal", "fallback"}


class Figure(NamedTuple):
    number: float
    unit: str | None = None


def _figure(value: object) -> Figure:
    found = re.fullmatch(r"([€£$]?)\s*(-?\d{0,9}[.,]?\d+(?:e-\d+)?)\s*([^\d\s.,].*)?", str(value).strip())
    if not found or not isinstance(value, str | int | float):
        raise ValueError(f'{value!r} is not a figure; write 0.25, "250 EUR/MWh", or {{ file = "series.csv" }}')
    if re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", found[2]):
        raise ValueError(f"{found[2]} can be read in two ways; write it with a decimal point, or with no comma")
    return Figure(float(found[2].replace(",", ".")), found[1] + found[3] if found[3] else None)


AnyFigure = Annotated[Figure, PlainValidator(_figure)]


class TariffHours(Table):
    days: values.Weekdays = frozenset(range(7))
    from_minute: values.MinuteOfDay = Field(0, alias="from")
    to_minute: values.MinuteOfDay = Field(24 * 60, alias="to")
    rate: AnyFigure


class RateSettings(Table):
    base: AnyFigure | None = None
    hours: Annotated[tuple[TariffHours, ...], Field(max_length=200), OneOrMore] = ()
    file: values.FilePath | None = None
    unit: str | None = None
    timezone: values.TimeZone | None = None
    column: str | int | None = None
    date_order: Annotated[Literal["dmy", "mdy", "ymd"], AnyCase] | None = None
    decimal: Literal[".", ","] | None = None
    fallback: AnyFigure | None = None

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
    pue: float | None = Field(None, ge=1, le=5)
    timezone: values.TimeZone | None = None  # of tariffs, of series without one, and of a report's days
    price: Annotated[RateSettings, BeforeValidator(_table_or_figure)] | None = None
    carbon: Annotated[RateSettings, BeforeValidator(_table_or_figure)] | None = None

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
