"""Which price applies to a model of GPU on a day."""

import re
from collections.abc import Iterable
from datetime import date
from decimal import Decimal
from typing import NamedTuple

from controllers.scheduling.core.layout import is_model
from controllers.usage.money import plain_price
from dashboard.models import Price

DEFAULT = ""


class Rate(NamedTuple):
    model: str
    since: date
    amount: Decimal
    currency: str

    @classmethod
    def of(cls, price: Price) -> "Rate":
        return cls(price.model, price.since, plain_price(price.amount, price.currency), price.currency)


class PriceList:
    def __init__(self, rates: Iterable[Rate]) -> None:
        # The price whose model has the most words comes first, so the default is last. Then the newest comes first.
        self.rates = sorted(rates, key=lambda each: (len(each.model.split()), each.since, each.model), reverse=True)
        self._by_model: dict[str, list[Rate]] = {}

    @classmethod
    def read(cls) -> "PriceList":
        return cls(map(Rate.of, Price.objects.all()))

    @property
    def currency(self) -> str | None:
        return self.rates[0].currency if self.rates else None

    def rate(self, model: str, day: date) -> Rate | None:
        """None if these hours are unpriced. A GPU whose model is unknown has the default price."""
        if model not in self._by_model:
            self._by_model[model] = [each for each in self.rates if is_model(model, each.model)]
        return next((each for each in self._by_model[model] if each.since <= day), None)


def parse_model(text: str) -> str:
    """A model's words in one spelling, so that `a100-80gb` and `NVIDIA A100 80GB` name the same price."""
    typed = text.strip()
    if typed.lower() in ("", "*", "default"):
        return DEFAULT
    if not re.fullmatch(r"[A-Za-z0-9][-A-Za-z0-9_. ]{0,62}", typed):
        raise ValueError(f"{typed[:70]!r} is not a model; write the words of one, such as H100 or A100 80GB")
    words = re.findall(r"[A-Z0-9]+", typed.upper())
    return " ".join([word for word in words if word != "NVIDIA"] or words)
