"""A run's metrics. See docs/metrics.md."""

from jobs.storage.metrics.reading import Summary, curves, summaries
from jobs.storage.metrics.writing import build

__all__ = ["Summary", "build", "curves", "summaries"]
