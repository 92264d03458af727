"""Extracts the time spans that a query mentions."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date, datetime, time, timedelta

type TimeSpan = tuple[float, float]
"""The start and the end, in POSIX seconds."""

_MONTHS = "jan(?:uary)? feb(?:ruary)? mar(?:ch)? apr(?:il)? may june? july? aug(?:ust)? sep(?:t|tember)? oct(?:ober)?"
_MONTHS += " nov(?:ember)? dec(?:ember)?"
_MONTH = f"(?P<month>{'|'.join(_MONTHS.split())})"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_YEAR = r"(?P<year>20\d\d)"
_DAYS_BY_UNIT = {"day": 1, "week": 7, "month": 30, "year": 365}
_UNIT = f"(?P<unit>{'|'.join(_DAYS_BY_UNIT)})"
# A month or a year alone needs a preposition, since "may", "march" and 2048 are usually not dates.
_PREPOSITION = "(?:in|during|of|from|since|last|early|late|mid)"
_DATE_PATTERNS = [
    re.compile(rf"(?<![a-z0-9]){pattern}(?![a-z0-9])")
    for pattern in (
        rf"{_YEAR}[-/年](?P<month>\d\d?)(?:[-/月](?P<day>\d\d?))?",
        rf"{_DAY} (?:of )?{_MONTH}(?:,? ?{_YEAR})?",
        rf"{_MONTH} {_DAY}(?:,? ?{_YEAR})?",
        rf"{_MONTH},? (?:of )?{_YEAR}",
        rf"{_PREPOSITION} {_MONTH}",
        rf"{_PREPOSITION} {_YEAR}",
        r"(?P<count>today|yesterday)",
        rf"(?P<count>this|last) {_UNIT}",
        rf"(?P<count>\d{{1,3}}|a|one|two|three) {_UNIT}s? ago",
    )
]
_COUNTS_BY_WORD = {"today": 0, "this": 0, "yesterday": 1, "last": 1, "a": 1, "one": 1, "two": 2, "three": 3}
_RECENT_YEAR_COUNT = 8
_MAX_SPANS = 24


def extract_time_spans(query: str, today: date) -> tuple[list[TimeSpan], str]:
    """Return the time spans in `query`, in local time, and the remaining text.

    A date without a year gives one span for each of the last `_RECENT_YEAR_COUNT` years.
    """
    text = query.lower()
    spans: list[TimeSpan] = []
    for pattern in _DATE_PATTERNS:
        for match in pattern.finditer(text):
            text = text.replace(match[0], " | ")
            with suppress(ValueError, OverflowError, OSError):  # The date is invalid.
                spans += [
                    (_get_midnight_timestamp(start), _get_midnight_timestamp(end))
                    for start, end in _iter_date_ranges(match.groupdict(), today)
                ]
    return spans[:_MAX_SPANS], text


def _get_midnight_timestamp(day: date) -> float:
    return datetime.combine(day, time()).timestamp()


def _iter_date_ranges(groups: dict[str, str], today: date) -> Iterator[tuple[date, date]]:
    if count := groups.get("count"):
        period_days = _DAYS_BY_UNIT[groups.get("unit", "day")]
        day = today - timedelta(period_days * (_COUNTS_BY_WORD[count] if count in _COUNTS_BY_WORD else int(count)))
        yield _get_calendar_period(day, period_days)
        return
    month_text = groups.get("month") or "1"
    month = (
        int(month_text)
        if month_text.isdigit()
        else [month_pattern[:3] for month_pattern in _MONTHS.split()].index(month_text[:3]) + 1
    )
    if groups.get("day"):
        period_days = _DAYS_BY_UNIT["day"]
    elif groups.get("month"):
        period_days = _DAYS_BY_UNIT["month"]
    else:
        period_days = _DAYS_BY_UNIT["year"]
    years = [int(groups["year"])] if groups.get("year") else range(today.year, today.year - _RECENT_YEAR_COUNT, -1)
    for year in years:
        yield _get_calendar_period(date(year, month, 1) + timedelta(int(groups.get("day") or 1) - 1), period_days)


def _get_calendar_period(day: date, period_days: int) -> tuple[date, date]:
    """Return the start and end of the calendar day, week, month or year (`period_days`) that contains `day`."""
    if period_days <= 7:
        start = day - timedelta(day.weekday() % period_days)
        return start, start + timedelta(period_days)
    start = day.replace(day=1, month=day.month if period_days == 30 else 1)
    return start, (start + timedelta(period_days + 2)).replace(day=1)
