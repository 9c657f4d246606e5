"""A run's metrics. See docs/metrics.md."""

from jobs.storage.metrics.reading import Summary, curves, summaries, value_at, values_at
from jobs.storage.metrics.writing import build, write

__all__ = ["Summary", "build", "curves", "summaries", "value_at", "values_at", "write"]
