"""Units of price and carbon, as settings and headings spell them."""

import re
import unicodedata
from typing import Literal, NamedTuple

from controller.text import quoted

Kind = Literal["price", "carbon"]

EXAMPLES = {"price": '"{0}/kWh", "ct/kWh" or "{0}/MWh"', "carbon": '"g/kWh" or "kg/kWh"'}
_GRAMS = {"g": 1.0, "gram": 1.0, "kg": 1e3, "t": 1e6, "tonne": 1e6, "lb": 453.59237}
_HUNDREDTHS = {"c", "ct", "cent", "¢", "p", "pence", "gbx", "rp", "øre", "öre", "ore", "eurocent", "c€", "€ct"}
_SIGNS = {"€": "EUR", "euro": "EUR", "£": "GBP", "zł": "PLN", "kč": "CZK"}
_SHARED_SIGNS = {"$": "USD CAD AUD NZD SGD HKD MXN", "kr": "SEK NOK DKK ISK", "¥": "JPY CNY"}
_CODES = "EUR GBP CHF PLN CZK HUF RON BGN INR KRW BRL ZAR TRY " + " ".join(_SHARED_SIGNS.values())
_UNIT = re.compile(r"(?:((?:[^\W\d_]|[€£$¥¢]){1,40})[ _]{0,9})??(?:/|per|_|\b)[ _]{0,9}([km])wh(?![a-z])")


class Unit(NamedTuple):
    spelling: str
    factor: float  # to money, or grams, for each kWh
    amount: str  # the word before the stroke; empty if it is none that we know

    def fits(self, currency: str) -> bool:
        own = _SIGNS.get(currency.lower(), currency.upper())
        if self.amount in ("", currency.lower(), *_HUNDREDTHS):
            return True
        codes = _SHARED_SIGNS.get(self.amount, _SIGNS.get(self.amount, self.amount.upper())).split()
        return own in codes or bool(set(codes) & set(_SHARED_SIGNS.get(currency.lower(), "").split()))


def find_unit(text: str, kind: Kind, currency: str) -> Unit | None:
    """Anywhere in the text, such as "Day-ahead price [EUR/MWh]"."""
    plain = unicodedata.normalize("NFKC", text).lower()
    plain = re.sub(r"[ _-]?co2[ _-]?(eq?(?![a-z]))?\.?", "", plain)
    for found in _UNIT.finditer(plain):
        word, kwh = found[1] or "", 1000 if found[2] == "m" else 1
        amount = word if word in _GRAMS or word == currency.lower() else word.removesuffix("s")
        spelling = found[0].strip(" _")
        if kind == "carbon":
            if amount in _GRAMS:
                return Unit(spelling, _GRAMS[amount] / kwh, amount)
        elif amount not in _GRAMS:
            known = {currency.lower(), *_HUNDREDTHS, *_SIGNS, *_SHARED_SIGNS, *_CODES.lower().split()}
            return Unit(spelling, (0.01 if amount in _HUNDREDTHS else 1) / kwh, amount if amount in known else "")
    return None


def parse_unit(text: str, kind: Kind, currency: str) -> Unit:
    if len(text) > 100:
        raise ValueError(f"{quoted(text)} is too long for a unit")
    unit = find_unit(text, kind, currency)
    is_whole = re.fullmatch(r"[^/\d]*(2[^/\d]*)?(/|per)\s*[km]wh", text.strip(), re.IGNORECASE)
    if not (unit and unit.amount and is_whole):
        raise ValueError(f"{text!r} is not a unit of {kind}; write {EXAMPLES[kind].format(currency)}")
    if kind == "price" and not unit.fits(currency):
        raise ValueError(f"{text!r} is not in {currency}; set energy.currency to match, since nothing is converted")
    return unit


def usual_unit(kind: Kind, currency: str) -> str:
    return f"{currency}/kWh" if kind == "price" else "g/kWh"
