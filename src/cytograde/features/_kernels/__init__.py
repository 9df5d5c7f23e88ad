"""Numba kernels shared by the feature families."""
