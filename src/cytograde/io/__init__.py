"""Readers and writers for images, slides, tables and GeoJSON."""
