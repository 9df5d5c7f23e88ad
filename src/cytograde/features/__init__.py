"""The feature catalog, and a module for each feature family."""
