"""Metrics, bootstrap intervals and cross-validation."""
