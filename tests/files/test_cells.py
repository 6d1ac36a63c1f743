from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from batchgate.files.numbers import Numbers
from batchgate.files.times import parse_time


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("12", 12),
        (" -0.25 ", -0.25),
        ("\N{MINUS SIGN}3", -3),
        ("2,5", 2.5),
        ("0,125", 0.125),
        ("1.234", 1.234),
        ("1,234.5", 1234.5),
        ("1.234,5", 1234.5),
        ("1,234,567", 1234567),
        ("1\N{NO-BREAK SPACE}234,5", 1234.5),
        ("1'234.5", 1234.5),
        ("1.5E+03", 1500),
    ],
)
def test_a_number_with_one_meaning_is_read(text, number):
    assert Numbers().number(text) == number


def test_a_number_with_two_meanings_needs_the_decimal_mark():
    with pytest.raises(ValueError, match="--decimal"):
        Numbers().number("1,234")
    with pytest.raises(ValueError, match="--decimal"):
        Numbers(delimiter=";").number("1.234")
    assert (Numbers("point").number("1,234"), Numbers("comma").number("1,234")) == (1234, 1.234)


@pytest.mark.parametrize("text", ["", "NaN", "inf", "n/a", "1,2,3", "12 kg", "1e999", "-", "1_0"])
def test_anything_else_is_no_number(text):
    with pytest.raises(ValueError, match=r"not a number|too large"):
        Numbers().number(text)


def test_integers_keep_every_digit():
    assert Numbers().integer("9007199254740993.0") == 9007199254740993
    with pytest.raises(ValueError, match="whole"):
        Numbers().integer("2.5")
    with pytest.raises(ValueError, match="lost digits"):
        Numbers().integer("1.79915E+12")


def test_times_are_read_only_with_their_zone_and_order_known():
    noon = datetime(2027, 2, 1, 12, tzinfo=UTC)
    assert parse_time("2027-02-01t12:00:00z") == parse_time("2027-02-01 17:30+05:30") == noon
    assert parse_time("01/02/2027 13:00", pattern="%d/%m/%Y %H:%M", zone=ZoneInfo("Europe/Paris")) == noon
    with pytest.raises(ValueError, match="--timezone"):
        parse_time("2027-02-01 12:00")
    with pytest.raises(ValueError, match="--time-format"):
        parse_time("01/02/2027", zone=UTC)
