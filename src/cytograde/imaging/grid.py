"""The grid of square blocks into which a slide is divided."""

BLOCK_SIZE_UM = 64.0
BlockRegion = tuple[int, int, int, int]  # first column, first row, column count, row count
