"""The output files of a run, streamed one input at a time."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from cytograde.core.cell import Cell
from cytograde.core.classes import ClassSchema
from cytograde.core.types import Array
from cytograde.features.catalog import FEATURES
from cytograde.imaging.contours import simplify_ring
from cytograde.imaging.rasterization import rasterize_labels
from cytograde.inference.flags import format_flags
from cytograde.io.csv_encoding import encode_csv_fields, encode_csv_numbers
from cytograde.io.geojson import GeoJsonWriter, encode_geometry
from cytograde.io.label_images import write_label_image
from cytograde.io.run_directory import RunDirectory
from cytograde.screening.merging import ImageResult, scale_cell_to_file
from cytograde.screening.output_names import CELLS_NAME, OutputNames
from cytograde.screening.records import unpack_contours

# Above this count, normal cells have no measurements in the GeoJSON, and simplified outlines.
MAX_FULL_GEOJSON_CELLS = 50_000
_ABRIDGED_TOLERANCE = 1.2  # pixels of the scan's grid


def _list_probability_columns(schema: ClassSchema) -> list[str]:
    """A grade that is itself named "abnormal" has one column, not two."""
    return ["p_abnormal", *(f"p_{grade}" for grade in schema.grades if grade != "abnormal")]


def get_cell_columns(schema: ClassSchema) -> list[str]:
    leading = ["image", "cell_id", "x", "y", "grade", "category"]
    return [*leading, *_list_probability_columns(schema), "flags", *FEATURES]


def get_probability_values(schema: ClassSchema, probabilities: Array) -> Array:
    by_grade = dict(zip(schema.grades, probabilities.T, strict=True))
    abnormal = by_grade.pop("abnormal", schema.compute_abnormal_probability(probabilities))
    return np.column_stack([abnormal, *by_grade.values()])


def write_rows(file: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    lines = [list(rows[0]), *(list(row.values()) for row in rows)]
    file.write_bytes(b"".join(encode_csv_fields(line) + b"\n" for line in lines))


@dataclass(frozen=True)
class ResultWriter:
    directory: RunDirectory
    names: OutputNames
    schema: ClassSchema
    has_labels: bool
    cells_stream: BinaryIO

    def write_image(self, image: ImageResult) -> None:
        outline_file = self.directory.stage_file(self.names.get_outline_name(image.input.name))
        with outline_file.open("wb") as stream:
            outlines = GeoJsonWriter(stream, self.schema.grade_colors)
            self._write_cells(image, outlines)
            outlines.write_footer()
        if self.has_labels and len(image.store_ids):
            self._write_labels(image)

    def _write_cells(self, image: ImageResult, outlines: GeoJsonWriter) -> None:
        schema, records = self.schema, image.cell_records
        columns = [*_list_probability_columns(schema), *FEATURES]
        classes = [
            (c.grade, name) for c, name in zip(schema.classes, schema.categories, strict=True)
        ]
        class_fields = [encode_csv_fields(pair) for pair in classes]
        image_field = encode_csv_fields([image.input.name])
        is_abridged = schema.is_normal_grade[records["grade"]] & (
            len(records) > MAX_FULL_GEOJSON_CELLS
        )
        tolerance = _ABRIDGED_TOLERANCE * max(
            image.input.scan.file_scale if image.input.scan else [1]
        )
        rows = zip(
            records["center"].copy(),
            records["class_index"].tolist(),
            get_probability_values(schema, records["probabilities"]),
            records["flags"].tolist(),
            strict=True,
        )
        for index, (center, class_index, probabilities, flags) in enumerate(rows):
            measurement_bytes, contours = image.read_details(index, "measurements", "contours")
            measurements = np.frombuffer(measurement_bytes)
            fields = [
                image_field,
                b"%d" % (index + 1),
                encode_csv_numbers(center),
                class_fields[class_index],
                encode_csv_numbers(probabilities),
                format_flags(flags).encode(),
                encode_csv_numbers(measurements),
            ]
            self.cells_stream.write(b",".join(fields) + b"\n")
            values, (body, nucleus) = probabilities.tolist(), unpack_contours(contours)
            if is_abridged[index]:
                body, nucleus = simplify_ring(body, tolerance), simplify_ring(nucleus, tolerance)
            else:
                values += measurements.tolist()
            values_by_column = dict(zip(columns, values, strict=False))
            grade, category = classes[class_index]
            outlines.write_cell(encode_geometry(body, nucleus), grade, category, values_by_column)

    def _write_labels(self, image: ImageResult) -> None:
        scan = image.input.scan
        assert scan

        def read_cell(index: int) -> Cell:
            return scale_cell_to_file(image.read_cell(index), scan)

        boxes = np.round(image.cell_records["box"] * np.tile(scan.file_scale, 2))
        for part, name in self.names.get_label_names(image.input.name).items():
            rasterize_region = partial(rasterize_labels, boxes, read_cell, part)
            write_label_image(self.directory.stage_file(name), scan.header.size, rasterize_region)


@contextmanager
def open_result_writer(
    directory: RunDirectory, names: OutputNames, schema: ClassSchema, has_labels: bool
) -> Iterator[ResultWriter]:
    with directory.stage_file(CELLS_NAME).open("wb") as stream:
        stream.write(encode_csv_fields(get_cell_columns(schema)) + b"\n")
        yield ResultWriter(directory, names, schema, has_labels, stream)
