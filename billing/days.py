"""Spend is counted by UTC days and calendar months."""

from datetime import UTC, date, datetime, time, timedelta

DAY = timedelta(days=1)


def midnight(day: date) -> datetime:
    """When the day begins."""
    return datetime.combine(day, time(), UTC)


def next_month(day: date) -> date:
    return (day.replace(day=1) + 31 * DAY).replace(day=1)
