"""Metrics, summaries and the report. Nothing here imports torch."""
