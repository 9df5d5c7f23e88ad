"""Fast encoding of CSV rows, with protection against formula injection."""

import csv
import io
import re
from collections.abc import Iterable

import orjson

from cytograde.core.types import Array

# A spreadsheet evaluates a field that starts like this, unless it has a leading apostrophe.
FORMULA_PATTERN = r"'*\s*[=+\-@\t\r]"


def escape_csv_formula(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and re.match(FORMULA_PATTERN, value) else value


def encode_csv_fields(values: Iterable[object]) -> bytes:
    """Return the comma-separated fields, without a line terminator. None is an empty field."""
    line = io.StringIO()
    csv.writer(line).writerow(map(escape_csv_formula, values))
    return line.getvalue()[:-2].encode(errors="replace")


def encode_csv_numbers(values: Array) -> bytes:
    """Encode a 1-D array like `encode_csv_fields`, but faster. NaN is an empty field."""
    return orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)[1:-1].replace(b"null", b"")
