def get_resolution_tag(unit, pixels):
    return {"resolution": (pixels, pixels), "resolutionunit": unit}
