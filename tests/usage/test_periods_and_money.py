"""Where days and months end, and how typed prices are read."""

from datetime import date
from decimal import Decimal

import pytest

from controllers.config import Config, SettingError
from controllers.usage.money import parse_price, plain_price, rounded
from controllers.usage.periods import Month, by_day, date_of, end_of, start_of


@pytest.mark.parametrize(
    ("month", "zone", "days", "hours"),
    [
        ("2028-02", "UTC", 29, 696),
        ("2100-2", "UTC", 28, 672),
        ("2026-12", "Asia/Kathmandu", 31, 744),
        ("2026-03", "Europe/Berlin", 31, 743),
        ("2026-10", "Europe/Berlin", 31, 745),
        ("2026/11", "America/New_York", 30, 721),
        ("2026-10", "Australia/Lord_Howe", 31, 743.5),
        ("2026-09", "America/Santiago", 30, 719),  # its clocks skip a midnight
    ],
)
def test_a_month_has_the_days_and_hours_of_its_zone(month, zone, days, hours):
    month = Month.parse(month)
    parts = list(by_day(start_of(month.first, zone), end_of(month.last, zone), zone))
    assert [date_of(day) for day, _ in parts] == month.days
    assert (len(parts), sum(seconds for _, seconds in parts)) == (days, 3600 * hours)


def test_no_second_is_lost_where_the_clocks_go_back_across_midnight():
    midnight = int(start_of(date(2010, 11, 7), "America/St_Johns"))  # from 00:01 to 23:01
    for start in range(midnight - 7200, midnight + 7200, 450):
        parts = [seconds for _, seconds in by_day(start, start + 1000, "America/St_Johns")]
        assert (sum(parts), min(parts) > 0) == (1000, True)


@pytest.mark.parametrize("text", ["2026", "2026-13", "2026-00", "26-03", "March", "2026-03-01", "0001-01", "9999-12"])
def test_what_is_no_month_is_refused(text):
    with pytest.raises(ValueError, match="is not a month"):
        Month.parse(text)


def test_a_time_zone_that_does_not_exist_is_refused_by_name():
    with pytest.raises(SettingError, match=r"GPUCLOUD_USAGE_TIME_ZONE.*'Berlin'"):
        Config.from_environment({"GPUCLOUD_USAGE_TIME_ZONE": "Berlin"})


@pytest.mark.parametrize(
    ("typed", "amount", "currency"),
    [
        *((typed, "2.5", None) for typed in ("2.50", " 2,50 ", "2.5/h", "2.50 per GPU-hour", "2.5000000")),
        *((typed, "2.5", "EUR") for typed in ("€2.50", "2,50\N{NO-BREAK SPACE}€", "eur 2.5", "€ 2.50 EUR / hr")),
        *((typed, "1234.5", None) for typed in ("1,234.50", "1.234,50", "1 234,50", "1'234.50")),
        ("$2.50 CAD", "2.5", "CAD"),
        (".5", "0.5", None),
        ("0,125", "0.125", None),
        ("2.125", "2.125", None),
        ("0", "0", None),
    ],
)
def test_a_price_is_read_as_people_type_it(typed, amount, currency):
    assert parse_price(typed) == (Decimal(amount), (currency,) if currency else ())


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        *(
            (typed, "is not the price")
            for typed in ("free", "NaN", "1e3", "2.5.0", ".", "2/day", "€2 USD", "2 50", "٣")
        ),
        *((typed, "is negative") for typed in ("-1", "$-1", "\N{MINUS SIGN}1")),
        ("1,234", "could be 1.234 or 1234"),
        ("1000001", "is more than 1,000,000"),
        ("0.0000001", "more than 6 decimal places"),
        (" ", "is missing"),
        ("1" * 100, "is longer than"),
    ],
)
def test_any_other_price_is_refused_with_the_cause(typed, cause):
    with pytest.raises(ValueError, match=cause):
        parse_price(typed)


def test_an_amount_is_rounded_to_its_currencys_smallest_coin_and_a_half_goes_up():
    amounts = [rounded(Decimal(amount), code) for amount, code in (("0.125", "USD"), ("2.5", "JPY"), ("1.0005", "KWD"))]
    prices = [plain_price(Decimal(amount), "USD") for amount in ("100.000000", "0.012500")]
    assert list(map(str, amounts + prices)) == ["0.13", "3", "1.001", "100.00", "0.0125"]
