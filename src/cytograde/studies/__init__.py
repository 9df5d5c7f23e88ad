"""Protocols that compare features, selectors and classifiers."""
