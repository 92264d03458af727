from datetime import date

import pytest

from coffer.search.dates import extract_time_spans

TODAY = date(2026, 3, 4)


def extract_date_ranges(query):
    spans, _ = extract_time_spans(query, TODAY)
    return [tuple(str(date.fromtimestamp(timestamp)) for timestamp in span) for span in spans]  # noqa: DTZ012


@pytest.mark.parametrize(
    ("query", "start", "end"),
    [
        ("the outage on 2025-12-31", "2025-12-31", "2026-01-01"),
        ("2025年7月的发布", "2025-07-01", "2025-08-01"),
        ("on the 3rd of May, 2024", "2024-05-03", "2024-05-04"),
        ("Sept 9 2024", "2024-09-09", "2024-09-10"),
        ("February 2024", "2024-02-01", "2024-03-01"),
        ("in 2024", "2024-01-01", "2025-01-01"),
        ("yesterday's deploy", "2026-03-03", "2026-03-04"),
        ("last week", "2026-02-23", "2026-03-02"),
        ("last month", "2026-02-01", "2026-03-01"),
        ("this year", "2026-01-01", "2027-01-01"),
        ("3 days ago", "2026-03-01", "2026-03-02"),
    ],
)
def test_date_expression_yields_its_calendar_period(query, start, end):
    assert extract_date_ranges(query) == [(start, end)]


def test_month_without_year_yields_range_for_each_recent_year():
    assert extract_date_ranges("in January")[:2] == [("2026-01-01", "2026-02-01"), ("2025-01-01", "2025-02-01")]


@pytest.mark.parametrize(
    "query", ["it may fail", "a buffer 2048 bytes long", "2024-13-45", "3 markets", "CVE-2024-1234"]
)
def test_query_without_valid_date_yields_no_range(query):
    assert extract_date_ranges(query) == []
