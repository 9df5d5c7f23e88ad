"""Plots, overlays, thumbnails, HTML reports and the review front end."""
