"""Parses and formats timestamps. Inside Coffer a timestamp is POSIX seconds."""

from datetime import UTC, datetime

from coffer.text import format_count

CLOCK_TOLERANCE_SECONDS = 300
"""A timestamp that is further ahead than this comes from a wrong clock."""
_UNIT_SECONDS = {"year": 31_557_600, "month": 2_629_800, "day": 86_400, "hour": 3600, "minute": 60}


def format_timestamp(seconds: float, timespec: str = "seconds") -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec=timespec)


def parse_timestamp(text: str) -> float:
    """Parse `text` in any common format, as UTC if it has no zone. Raise `ValueError` if it is ambiguous."""
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        parsed = _parse_free_form(text)
    if not 1 < parsed.year < 9999:
        raise ValueError("its year is out of range")
    return parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()


def _parse_free_form(text: str) -> datetime:
    from dateutil import parser

    if text.isdecimal() and len(text) in (10, 13):
        return datetime.fromtimestamp(int(text[:10]), UTC)
    text = text[:100].translate({ord("年"): "-", ord("月"): "-", ord("日"): " "})
    is_year_first = text[:4].isdecimal()
    unknown_zones: list[str] = []

    def resolve_zone_offset(name: str | None, offset: int | None) -> int:
        if name and offset is None:
            unknown_zones.append(name)
        return offset or 0

    try:
        # Two parses with different defaults and day order are equal only for a complete, unambiguous date.
        first_parse = parser.parse(text, default=datetime(2000, 1, 1, tzinfo=UTC), tzinfos=resolve_zone_offset)
        second_parse = parser.parse(
            text, default=datetime(2004, 3, 3, tzinfo=UTC), tzinfos=resolve_zone_offset, dayfirst=not is_year_first
        )
        is_unambiguous = first_parse == second_parse
    except (ValueError, ArithmeticError) as error:
        raise ValueError("it is not a date") from error
    if unknown_zones:
        raise ValueError(f"the time zone {unknown_zones[0]} needs its offset, such as +02:00")
    if not is_unambiguous:
        raise ValueError("it is incomplete, or day and month could be either way round")
    return first_parse


def rank_timestamp(timestamp: float, now: float) -> tuple[bool, float]:
    """Return a sort key, oldest first, in which a future `timestamp` precedes all others."""
    return timestamp <= now + CLOCK_TOLERANCE_SECONDS, timestamp


def format_age(age_seconds: float) -> str:
    """Return `age_seconds` in its largest unit, such as `3 days ago`. A future date is never shown as recent."""
    if age_seconds < -CLOCK_TOLERANCE_SECONDS:
        return f"at a future date ({_format_duration(-age_seconds)} ahead of this machine's clock)"
    return "less than a minute ago" if age_seconds < 60 else f"{_format_duration(age_seconds)} ago"


def _format_duration(seconds: float) -> str:
    unit, unit_seconds = next((unit, size) for unit, size in _UNIT_SECONDS.items() if seconds >= size)
    return format_count(int(seconds // unit_seconds), unit)
