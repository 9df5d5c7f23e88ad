"""Cell outlines as a GeoJSON FeatureCollection that QuPath imports, with one feature per line."""

import math
from collections.abc import Mapping
from typing import Any, BinaryIO

import orjson

from cytograde.core.types import Array


def encode_geometry(body: Array, nucleus: Array) -> bytes:
    """Return the `geometry` and `nucleusGeometry` members of a feature, as JSON."""
    members = {
        name: {"type": "Polygon", "coordinates": [points]}
        for name, points in (("geometry", body), ("nucleusGeometry", nucleus))
    }
    encoded = orjson.dumps(members, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1]
    return encoded.replace(b".0,", b",").replace(b".0]", b"]")  # most coordinates are integers


class GeoJsonWriter:
    """Streams cells to an open file. `colors` has each grade's color as #rrggbb."""

    def __init__(self, stream: BinaryIO, colors: Mapping[str, str]) -> None:
        self._stream, self._cell_count = stream, 0
        self._colors = {grade: list(bytes.fromhex(code[1:])) for grade, code in colors.items()}
        stream.write(b'{"type":"FeatureCollection","features":[')

    def write_cell(
        self, geometry: bytes, grade: str, category: str, measurements: dict[str, float]
    ) -> None:
        """Write the next cell, named by its number from 1. `geometry` is from `encode_geometry`."""
        self._cell_count += 1
        if not math.isfinite(sum(measurements.values())):  # JSON has no NaN, and QuPath no null
            measurements = {name: v for name, v in measurements.items() if math.isfinite(v)}
        properties: dict[str, Any] = {
            "objectType": "cell",
            "name": str(self._cell_count),
            "classification": {"name": grade, "color": self._colors[grade]},
            "category": category,
            "measurements": measurements,
        }
        feature = b'\n{"type":"Feature",%b,"properties":%b}' % (geometry, orjson.dumps(properties))
        self._stream.write(b"," * (self._cell_count > 1) + feature)

    def write_footer(self) -> None:
        self._stream.write(b"]}\n")
