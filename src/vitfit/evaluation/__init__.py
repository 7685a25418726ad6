"""Metrics, slices, intervals, latency and drift."""
