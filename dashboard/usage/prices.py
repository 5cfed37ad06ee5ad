"""Setting and deleting prices, each with its audit entry. No final statement changes unless the caller agrees to it."""

import re
from collections.abc import Collection
from datetime import date, timedelta
from typing import Any

from django.db import transaction

from controllers.actions.outcome import ActionOutcome, Refused
from controllers.scheduling.core.layout import is_model
from controllers.usage.money import parse_currency, parse_price, plain_price
from controllers.usage.periods import Month
from controllers.util.problem import Problem
from controllers.util.words import count, some
from dashboard.core.audit import Actor, record
from dashboard.core.schemas import parse_field
from dashboard.models import Price, UsageBook, UsageDay
from dashboard.usage.coverage import Coverage
from dashboard.usage.price_list import PriceList, Rate, parse_model

MOST_PRICES = 2000


class WouldRestate(Refused):
    def __init__(self, statements: str) -> None:
        super().__init__([Problem("restate", f"is needed, because this would change {statements}")], 409)
        self.statements = statements


def read_rate(model: str, price: str, currency: str, since: str) -> Rate:
    """A price as it was typed. The currency may be left out if other prices have one, and the day is today."""
    amount, signed = parse_field("price", price, parse_price)
    named = parse_field("currency", currency, parse_currency)
    code = _currency(signed, named, Price.objects.values_list("currency", flat=True).first())
    day = parse_field("from", since, _parse_day) if since.strip() else Coverage.read().today
    return Rate(parse_field("model", model, parse_model), day, plain_price(amount, code), code)


@transaction.atomic
def set_price(actor: Actor, rate: Rate, *, restate: bool, reason: str = "") -> ActionOutcome:
    """Add a price, or replace the one for the same model and day."""
    prices = _locked_prices()
    old = next((each for each in prices.rates if each[:2] == rate[:2]), None)
    others = [each for each in prices.rates if each is not old]
    if others and others[0].currency != rate.currency:
        raise Refused([Problem("currency", f"the other prices are in {others[0].currency}, and all must be in one")])
    if len(others) >= MOST_PRICES:
        raise Refused(f"there are {MOST_PRICES:,} prices already; delete some that no statement needs", 409)
    restated = _restated(prices, PriceList([*others, rate]), rate.since, agreed=restate)
    values = {"amount": rate.amount, "currency": rate.currency, "set_by": actor.who}
    price, _ = Price.objects.update_or_create(values, model=rate.model, since=rate.since)
    what = f"price of {rate.model}" if rate.model else "default price"
    message = f"the {what} is {rate.amount} {rate.currency} a GPU-hour from {rate.since}{restated}"
    after = {"id": price.pk, **_fields(rate)}
    outcome = ActionOutcome(str(price), message, {**after, **_fields(old)} if old else None, after, _warnings(rate))
    record(actor, "set price", outcome, reason)
    return outcome


@transaction.atomic
def delete_price(actor: Actor, number: int, *, restate: bool, reason: str = "") -> ActionOutcome:
    prices = _locked_prices()
    if (price := Price.objects.filter(pk=number).first()) is None:
        raise Refused(f"there is no price {number}", 404)
    rate = Rate.of(price)
    restated = _restated(prices, PriceList(each for each in prices.rates if each != rate), rate.since, agreed=restate)
    message = f"the price of {rate.amount} {rate.currency} for {price} is deleted{restated}"
    outcome = ActionOutcome(str(price), message, {"id": number, **_fields(rate)}, None)
    price.delete()
    record(actor, "delete price", outcome, reason)
    return outcome


def row(price: Price) -> dict[str, Any]:
    return {"id": price.pk, **_fields(Rate.of(price)), "setBy": price.set_by, "setAt": price.set_at}


def models_counted() -> list[str]:
    """The models that the ledger has counted this month or last."""
    since = Month.of(Coverage.read().today.replace(day=1) - timedelta(1)).first
    return sorted(UsageDay.objects.filter(day__gte=since).exclude(model="").values_list("model", flat=True).distinct())


def _fields(rate: Rate) -> dict[str, str]:
    return {"model": rate.model, "from": str(rate.since), "price": str(rate.amount), "currency": rate.currency}


def _locked_prices() -> PriceList:
    """The ledger's own lock keeps two operators apart, and keeps a month from becoming final meanwhile."""
    UsageBook.objects.select_for_update().defer("data").get_or_create(pk=1)
    return PriceList.read()


def _restated(before: PriceList, after: PriceList, since: date, *, agreed: bool) -> str:
    """The words that name the final statements which would change. It is refused unless the caller has agreed."""
    ledger = Coverage.read()
    used = UsageDay.objects.filter(day__gte=since, day__lt=ledger.today.replace(day=1)).values_list("day", "model")
    # Even a price of the same amount is a change: it begins a new line, which is rounded by itself.
    changed = {Month.of(day) for day, model in used.distinct() if before.rate(model, day) != after.rate(model, day)}
    months = [str(month) for month in sorted(changed) if ledger.is_final(month)]
    if not months:
        return ""
    statements = f"{count(len(months), 'final statement')}, of {some(months, 6)}"
    if not agreed:
        raise WouldRestate(statements)
    return f"; this has changed {statements}"


def _warnings(rate: Rate) -> tuple[str, ...]:
    counted = models_counted() if rate.model else []
    if not counted or any(is_model(each, rate.model) for each in counted):
        return ()
    return (f"no GPU that was used this month or last is a {rate.model}; they are {some(counted, 6)}",)


def _currency(signed: Collection[str], named: Collection[str], usual: str | None) -> str:
    """The one currency that both the price's sign and the currency's field allow."""
    choices = [each for each in signed if each in named] if signed and named else [*signed, *named]
    if signed and named and not choices:
        raise Refused([Problem("currency", f"is {some([*named], 1)}, but the price is in {some([*signed], 1)}")])
    if len(choices) == 1:
        return choices[0]
    if usual and (usual in choices or not choices):
        return usual
    such_as = " or ".join(choices[:2] or ("USD", "EUR"))
    raise Refused([Problem("currency", f"is needed, as three letters such as {such_as}")])


def _parse_day(text: str) -> date:
    """A day, or a month for its first day. 03/04/2026 is refused, since countries read it differently."""
    found = re.fullmatch(r"([0-9]{4}[-/][0-9]{1,2})(?:[-/]([0-9]{1,2}))?", text.strip())
    try:
        return Month.parse(found[1] if found else "").first.replace(day=int(found[2] or 1) if found else 1)
    except ValueError:
        raise ValueError(f"{text[:40]!r} is not a day; write one such as 2026-03-01, with no time") from None
