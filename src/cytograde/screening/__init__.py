"""Batch screening: planning, scheduling, the tile store, merging and writers."""
