"""The model file, the networks, k-means segmentation and the shipped weights."""
