"""Dates, times, exact numbers, UUIDs and placeholders."""

import datetime
import decimal
import fractions
import re
import uuid
import zoneinfo
from typing import Any

from .._errors import Unsupported
from .base import Standard, by_attributes, by_items, each_exactly, exactly, library

_DATE = ("year", "month", "day")
_TIME = ("hour", "minute", "second", "microsecond", "tzinfo")


def _moment(cls: type[Any], fields: tuple[str, ...]) -> Standard:
    def split(value: Any) -> list[Any]:
        # `fold` is only a keyword, and the pickle's packed form has it.
        if getattr(value, "fold", 0):
            return list(value.__reduce_ex__(4)[1])
        return [getattr(value, field) for field in fields]

    def build(items: list[Any]) -> Any:
        each_exactly(
            (int, bytes, type(None)), (item for item in items if not isinstance(item, datetime.tzinfo))
        )
        # The packed form is taken unchecked, but `replace` checks each field.
        return cls(*items).replace()

    return Standard(by_items(f"datetime.{cls.__name__}"), split, build)


def _split_zone(zone: zoneinfo.ZoneInfo) -> list[str]:
    if zone.key is None:
        raise Unsupported("it was read from a file, and has no key")
    return [zone.key]


def _build_fraction(items: list[Any]) -> fractions.Fraction:
    # Before Python 3.11 a pickle has the text. An exponent in that could take for ever.
    if len(items) == 1 and re.fullmatch(r"-?\d+(/\d+)?", exactly(str, items[0])):
        return fractions.Fraction(items[0])
    numerator, denominator = each_exactly(int, items)
    return fractions.Fraction(numerator, denominator)


_ZONE = Standard(
    by_items("zoneinfo.ZoneInfo"), _split_zone, lambda items: zoneinfo.ZoneInfo(exactly(str, items[0]))
)
_UUID = Standard(
    by_items("uuid.UUID"), lambda value: [str(value)], lambda items: uuid.UUID(exactly(str, *items))
)

BY_CLASS: dict[type, Standard] = {
    datetime.date: _moment(datetime.date, _DATE),
    datetime.time: _moment(datetime.time, _TIME),
    datetime.datetime: _moment(datetime.datetime, _DATE + _TIME),
    datetime.timedelta: Standard(
        by_items("datetime.timedelta"),
        lambda value: [value.days, value.seconds, value.microseconds],
        lambda items: datetime.timedelta(*each_exactly(int, items)),
    ),
    datetime.timezone: Standard(
        by_items("datetime.timezone"),
        lambda value: list(value.__reduce__()[1]),
        lambda items: datetime.timezone(*each_exactly((datetime.timedelta, str), items)),
    ),
    zoneinfo.ZoneInfo: _ZONE,
    decimal.Decimal: Standard(
        by_items("decimal.Decimal"),
        lambda value: [str(value)],
        lambda items: decimal.Decimal(exactly(str, *items)),
    ),
    fractions.Fraction: Standard(
        by_items("fractions.Fraction"), lambda value: [value.numerator, value.denominator], _build_fraction
    ),
    uuid.UUID: _UUID,
}

# What `eqx.nn.Shared` puts in the place of a tied weight.
BY_NAME = [
    Standard(
        by_items("equinox.nn._shared.SharedNode"),
        lambda _: [],
        lambda items: library("equinox.nn._shared").SharedNode(*items),
    )
]

# As pickles have them.
OTHERS = [
    _ZONE._replace(label=by_items("zoneinfo.ZoneInfo._unpickle")),
    _UUID._replace(
        label=by_attributes("uuid.UUID"), build=lambda state: uuid.UUID(int=exactly(int, state["int"]))
    ),
]
