"""From the settings to the rates."""

import functools
import threading
from pathlib import Path
from zoneinfo import ZoneInfo

from controller.settings.energy import EnergySettings, RateSettings
from controller.tariffs.rates import Flat, Rate, Rates, Series, Tariff
from controller.tariffs.units import Kind, usual_unit
from controller.text import LineError

_reading = threading.Lock()  # many viewers at once cause one reading


def load_rates(settings: EnergySettings) -> Rates:
    """Never raises. A series is read again once its file has changed."""
    price, price_problem = _load(settings.price, "price", settings)
    carbon, carbon_problem = _load(settings.carbon, "carbon", settings)
    return Rates(price, carbon, settings.currency, tuple(filter(None, (price_problem, carbon_problem))))


def _load(own: RateSettings | None, kind: Kind, energy: EnergySettings) -> tuple[Rate | None, str]:
    if own is None:
        return None, ""
    if own.file is None:
        return _fixed(own, kind, energy.currency, own.timezone or energy.timezone), ""
    try:
        status = own.file.stat()
        version = status.st_mtime_ns, status.st_ctime_ns, status.st_size, status.st_ino
        with _reading:
            return _series(own.file, version, own, kind, energy.currency, energy.timezone)
    except (OSError, ValueError) as error:
        why = error.strerror if isinstance(error, OSError) else error
        return _without_series(own, kind, energy.currency, LineError(None, f"cannot be read: {why}"))


@functools.lru_cache(maxsize=4)
def _fixed(own: RateSettings, kind: Kind, currency: str, zone: ZoneInfo | None) -> Rate | None:
    if own.base is None:
        return None
    base, unit = own.per_kwh(own.base, kind, currency), usual_unit(kind, currency)
    if not own.hours:
        return Flat(base, f"a flat {base:g} {unit}")
    windows = {hours: own.per_kwh(hours.rate, kind, currency) for hours in own.hours}
    figures = [base, *windows.values()]
    return Tariff(base, windows, zone, f"a time-of-day tariff of {min(figures):g} to {max(figures):g} {unit}")


@functools.lru_cache(maxsize=4)
def _series(
    path: Path, _version: object, own: RateSettings, kind: Kind, currency: str, zone: ZoneInfo | None
) -> tuple[Rate | None, str]:
    from controller.tariffs.series_file import read_series

    try:
        steps, words = read_series(path, own, kind, currency, zone)
    except LineError as error:
        return _without_series(own, kind, currency, error)
    fallback = own.per_kwh(own.fallback, kind, currency) if own.fallback else None
    gaps = "" if fallback is None else f", with {fallback:g} {usual_unit(kind, currency)} where it has no figure"
    return Series(steps, fallback, f"the series {path.name}, {words}{gaps}"), ""


def _without_series(own: RateSettings, kind: Kind, currency: str, error: LineError) -> tuple[Rate | None, str]:
    place = f"{own.file}, line {error.line}" if error.line else own.file
    joint = ", or" if ";" in str(error) else ";"
    mend = f"{joint} set {error.setting} under [energy.{kind}]" if error.setting else ""
    problem = f"energy.{kind}: {place}: {error}{mend}"
    if own.fallback is None:
        return None, problem
    figure = own.per_kwh(own.fallback, kind, currency)
    return Flat(figure, f"a flat {figure:g} {usual_unit(kind, currency)}, since the series cannot be read"), problem
