"""Amounts of money: how a typed price is read, and the one way in which an amount is rounded."""

import re
from decimal import ROUND_HALF_UP, Decimal

MOST_PRICE = 1_000_000
PRICE_DECIMALS = 6
MOST_CHARACTERS = 60
# The currencies of ISO 4217 whose smallest coin is not a hundredth.
_DECIMALS = {
    **dict.fromkeys(("BIF", "CLP", "DJF", "GNF", "ISK", "JPY", "KMF", "KRW"), 0),
    **dict.fromkeys(("PYG", "RWF", "UGX", "VND", "VUV", "XAF", "XOF", "XPF"), 0),
    **dict.fromkeys(("BHD", "IQD", "JOD", "KWD", "LYD", "OMR", "TND"), 3),
}
_SYMBOLS = {
    "€": ("EUR",),
    "£": ("GBP",),
    "₹": ("INR",),
    "₩": ("KRW",),
    "US$": ("USD",),
    "$": ("USD", "CAD", "AUD", "NZD", "SGD", "HKD", "TWD", "MXN"),
    "¥": ("JPY", "CNY"),
}
_SIGN = "|".join([*map(re.escape, _SYMBOLS), "[A-Z]{3}"])
_PER_HOUR = r"(?:/|PER )\s?(?:GPU[- /]?)?(?:H|HR|HOUR)"
_PRICE = re.compile(rf"({_SIGN})?\s?([0-9.,][0-9.,' ]*?)\s?({_SIGN})?\s?(?:{_PER_HOUR})?")
# The whole part, which may be in groups of three, and the fraction.
_NUMBERS = (
    re.compile(r"([0-9]*|[1-9][0-9]{0,2}(?:[,' ][0-9]{3})+)(?:\.([0-9]+))?"),
    re.compile(r"([0-9]*|[1-9][0-9]{0,2}(?:[.' ][0-9]{3})+),([0-9]+)"),
)


def parse_price(text: str) -> tuple[Decimal, tuple[str, ...]]:
    """A price as people write it, such as `2.50`, `2,50 €` or `USD 2.50/h`, and the currencies that it may be in."""
    if len(text) > MOST_CHARACTERS:
        raise ValueError(f"is longer than {MOST_CHARACTERS} characters")
    typed = " ".join(text.split())
    if not typed:
        raise ValueError("is missing; write 0 for hours that are free")
    if re.match(rf"({_SIGN})? ?[-\N{{MINUS SIGN}}]", typed.upper()):
        raise ValueError(f"{typed!r} is negative")
    found = _PRICE.fullmatch(typed.upper())
    readings = {_decimal(*each.groups()) for form in _NUMBERS if found and (each := form.fullmatch(found[2]))}
    if not (found and readings) or (found[1] and found[3] and not {*_codes(found[1])} & {*_codes(found[3])}):
        raise ValueError(f"{typed!r} is not the price of a GPU-hour; write a number such as 2.50")
    if len(readings) > 1:
        raise ValueError(f"{typed!r} could be {min(readings)} or {max(readings)}; write one of those")
    [amount] = readings
    if amount > MOST_PRICE:
        raise ValueError(f"{typed!r} is more than {MOST_PRICE:,}")
    if amount != round(amount, PRICE_DECIMALS):
        raise ValueError(f"{typed!r} has more than {PRICE_DECIMALS} decimal places")
    return amount, min((_codes(sign) for sign in (found[1], found[3]) if sign), key=len, default=())


def parse_currency(text: str) -> tuple[str, ...]:
    """The currencies that a code or a symbol may stand for."""
    typed = text.strip().upper()
    if typed and not re.fullmatch(_SIGN, typed):
        raise ValueError(f"{text[:MOST_CHARACTERS]!r} is not a currency; write its three letters, such as USD or EUR")
    return _codes(typed) if typed else ()


def rounded(amount: Decimal, currency: str) -> Decimal:
    """To the currency's smallest coin. A half goes up."""
    return amount.quantize(_coin(currency), ROUND_HALF_UP)


def plain_price(amount: Decimal, currency: str) -> Decimal:
    """A price with as many decimal places as its currency has, or more if it needs them."""
    return short if (short := rounded(amount, currency)) == amount else amount.normalize()


def _coin(currency: str) -> Decimal:
    return Decimal(1).scaleb(-_DECIMALS.get(currency, 2))


def _codes(sign: str) -> tuple[str, ...]:
    return _SYMBOLS.get(sign, (sign,))


def _decimal(whole: str, fraction: str | None) -> Decimal:
    return Decimal(f"{re.sub('[^0-9]', '', whole) or 0}.{fraction or ''}")
