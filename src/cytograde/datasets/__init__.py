"""Labelled cells: data set readers, measurement and cohorts."""
