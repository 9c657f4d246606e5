"""A command's metrics, from its log and from `log_metrics`, on their way to the server. See docs/metrics.md."""
