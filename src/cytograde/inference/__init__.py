"""From one image to classified cells: quality control, postprocessing and scores."""
