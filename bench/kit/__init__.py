"""What the benchmarks of a running server share."""
