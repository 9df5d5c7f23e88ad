"""Data types, class names, errors and provenance shared by every package."""
