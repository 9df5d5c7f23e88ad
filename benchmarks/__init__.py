"""Timings beside peers. Run them as `python -m benchmarks.NAME`, with nothing else running."""
