"""Reading and writing of CSV, Parquet and Excel tables. Text is never written as a formula."""

import csv
import hashlib
import logging
import re
import zipfile
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path

import pandas as pd
import pyarrow.parquet

from cytograde.core.errors import InputError
from cytograde.core.names import normalize_name
from cytograde.io.atomic import write_atomically
from cytograde.io.csv_encoding import FORMULA_PATTERN, escape_csv_formula

SUFFIXES = (".csv", ".parquet")
TEXT_COLUMNS = ("image", "label", "group", "site", "nucleus_mask", "cell_mask")
REVIEW_COLUMNS = ("category", "model_grade", "fingerprint", "reviewer", "comment")
PROVENANCE_COLUMNS = ("length_unit", "outlined_by", "image_hash")
NUMBER_COLUMNS = ("mpp", "x", "y")
RESERVED_COLUMNS = (*TEXT_COLUMNS, *REVIEW_COLUMNS, *PROVENANCE_COLUMNS, *NUMBER_COLUMNS)
MAX_BYTES, MAX_VALUES = 1 << 30, 200_000_000
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_MISSING_VALUES = ["", "na", "n/a", "nan", "null", "none", "-", "?"]
_MISSING_VALUES += ["#n/a", "#div/0!", "#num!", "#value!"]
_GROUPING_CHARACTERS = " \u00a0\u2009\u202f'\u2019"  # thousands separators that are never decimal
_NUMBER_PATTERNS = {  # by the pattern of the thousands separator
    thousands: rf"-?(\d+|[1-9]\d?\d?({thousands}\d{{3}})+)([{decimal}]\d+)?([eE][-+]?\d+)?"
    for decimal, thousands in (
        (",", f"[.{_GROUPING_CHARACTERS}]"),
        (".", f"[,{_GROUPING_CHARACTERS}]"),
    )
}
_ANY_NUMBER = f"({'|'.join(_NUMBER_PATTERNS.values())})"
_MAX_TITLE_LINES = 20
_NO_LABEL_COLUMN_MESSAGE = "it has no column named 'label'"
_logger = logging.getLogger(__name__)


def validate_table_suffix(file: Path) -> None:
    if file.suffix.lower() not in SUFFIXES:
        raise InputError(f"{file.name} must end in {' or '.join(SUFFIXES)}")


def _write_table_file(table: pd.DataFrame, file: Path, suffix: str) -> None:
    if suffix.lower() == ".parquet":
        table.to_parquet(file, index=False)
        return
    text = table.select_dtypes(exclude="number")
    escaped = table.assign(**{name: text[name].map(escape_csv_formula) for name in text.columns})
    header = [str(escape_csv_formula(name)) for name in table.columns]
    escaped.to_csv(file, index=False, header=header, lineterminator="\n", errors="replace")


def write_table(table: pd.DataFrame, file: Path) -> None:
    validate_table_suffix(file)
    with write_atomically(file) as temporary_file:
        _write_table_file(table, temporary_file, file.suffix)


def _hash_file(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def write_table_keeping_edits(table: pd.DataFrame, file: Path) -> None:
    """Like `write_table`, but first rename an existing `file` that this function did not write.

    A hidden file next to `file` holds the hash of what was written.
    """
    hash_file, written_hash = file.with_name(f".{file.name}.sha256"), ""
    with suppress(OSError):
        written_hash = hash_file.read_text("latin-1")
    with write_atomically(file) as temporary_file:
        _write_table_file(table, temporary_file, file.suffix)
        new_hash = _hash_file(temporary_file)
        if file.exists() and (old_hash := _hash_file(file)) not in (written_hash, new_hash):
            backup = file.replace(file.with_stem(f"{file.stem}.edited-{old_hash[:8]}"))
            _logger.warning("%s had been edited, and is kept as %s.", file.name, backup.name)
    with suppress(OSError):  # Without the hash, the next run keeps this table too.
        hash_file.write_text(new_hash)


def read_column_names(file: Path) -> list[str]:
    """Return the header of a table that `write_table` wrote, or [] if `file` is not one."""
    try:
        if file.suffix.lower() == ".parquet":
            return pyarrow.parquet.read_schema(file).names
        return list(pd.read_csv(file, nrows=0).columns)
    except ValueError:
        return []


def _normalize_column_name(name: object, known_columns: Collection[str] = ()) -> str:
    key = re.sub(r"[\s-]+", "_", normalize_name(str(name)))
    return key if key in RESERVED_COLUMNS or key in known_columns else str(name).strip()


def _is_header(values: Iterable[object]) -> bool:
    return "label" in map(_normalize_column_name, values)


def _use_first_row_as_header(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.iloc[1:].set_axis(rows.iloc[0].tolist(), axis=1)


def _read_csv(file: Path) -> tuple[pd.DataFrame, str]:
    """Return all values as text, indexed by line number, and the delimiter."""
    with file.open(encoding="utf-8-sig", newline="") as stream:
        for line_index, line in enumerate(islice(stream, _MAX_TITLE_LINES)):
            for delimiter in ",;\t":
                if _is_header(next(csv.reader([line], delimiter=delimiter), [])):
                    rows = pd.read_csv(
                        file,
                        sep=delimiter,
                        header=None,
                        skiprows=line_index,
                        dtype=str,
                        keep_default_na=False,
                        skip_blank_lines=False,
                        skipinitialspace=True,
                    )
                    rows.index += line_index + 1
                    return _use_first_row_as_header(rows), delimiter
    raise ValueError(_NO_LABEL_COLUMN_MESSAGE)


def _read_workbook(file: Path) -> pd.DataFrame:
    """Return the values of the one sheet that has a `label` column as text, by row number."""
    try:
        sheets = pd.read_excel(
            file, sheet_name=None, header=None, dtype=str, keep_default_na=False, engine="openpyxl"
        )
    except (LookupError, SyntaxError, TypeError) as error:
        raise ValueError(f"it is not a valid workbook: {error}") from None
    tables = {}
    for name, rows in sheets.items():
        rows.index += 1
        is_header = list(map(_is_header, rows.head(_MAX_TITLE_LINES).to_numpy()))
        if any(is_header):
            tables[name] = _use_first_row_as_header(rows.iloc[is_header.index(True) :])
    if len(tables) > 1:
        raise ValueError(f"the sheets {list(tables)} each have a 'label' column: keep only one")
    if not tables:
        raise ValueError(_NO_LABEL_COLUMN_MESSAGE)
    return next(iter(tables.values()))


def _parse_text(column: pd.Series) -> pd.Series:
    text = column.astype("string").fillna("").str.strip()
    return text.str.replace(f"^'({FORMULA_PATTERN})", r"\1", regex=True)


def _normalize_separators(text: pd.Series, name: str, delimiter: str) -> pd.Series:
    """Rewrite numbers with a decimal point and no thousands separator, unless that is ambiguous."""
    # Spreadsheets delimit with semicolons in locales that use a decimal comma.
    is_comma_locale = delimiter == ";"
    point = "." if is_comma_locale and text.str.isdigit().any() else ""
    formatted = text[text.str.contains(f"[,{point}{_GROUPING_CHARACTERS}]")]
    if (formatted := formatted[formatted.str.fullmatch(_ANY_NUMBER)]).empty:
        return text
    is_number = text.str.fullmatch(_ANY_NUMBER)
    candidates = [
        text.mask(is_number, text.str.replace(thousands, "", regex=True).str.replace(",", "."))
        for thousands, pattern in _NUMBER_PATTERNS.items()
        if text[is_number].str.fullmatch(pattern).all()
    ]
    has_decimal_comma = is_comma_locale and formatted.str.contains(",").any()
    if candidates and (has_decimal_comma or candidates[0].equals(candidates[-1])):
        return candidates[0]
    raise ValueError(
        f"line {formatted.index[0]}: the separator in {formatted.iloc[0]} may mark thousands or "
        f"decimals. Save {name} with a decimal point and no thousands separators"
    )


def _parse_numbers(column: pd.Series, name: str, delimiter: str) -> pd.Series:
    """Return numbers, or text if most values are text. A minority of text values is an error."""
    if pd.api.types.is_numeric_dtype(column):
        return column.astype(float)
    text = _parse_text(column)
    normalized = _normalize_separators(text.str.replace("\N{MINUS SIGN}", "-"), name, delimiter)
    numbers = pd.to_numeric(normalized, errors="coerce").astype(float)
    invalid = text[numbers.isna() & ~text.str.lower().isin(_MISSING_VALUES)]
    if len(invalid) and (name in NUMBER_COLUMNS or len(invalid) < numbers.count()):
        line_number, value = invalid.index[0], invalid.iloc[0]
        raise ValueError(f"line {line_number}: {name} must be a number, not {value!r}")
    return text if len(invalid) else numbers


def _check_size(file: Path) -> None:
    """Check the decompressed size, which can be far larger than the file."""
    byte_count = file.stat().st_size
    if file.suffix.lower() in _WORKBOOK_SUFFIXES:
        with zipfile.ZipFile(file) as archive:
            byte_count = sum(member.file_size for member in archive.infolist())
    if byte_count > MAX_BYTES:
        raise ValueError(f"it has over {MAX_BYTES:,} bytes")
    if file.suffix.lower() == ".parquet":
        metadata = pyarrow.parquet.read_metadata(file)
        if metadata.num_rows * metadata.num_columns > MAX_VALUES:
            raise ValueError(f"it has over {MAX_VALUES:,} values")


def _read_raw_table(file: Path) -> tuple[pd.DataFrame, str]:
    """Return the table, indexed from 1, and the delimiter if it is a text file."""
    suffix = file.suffix.lower()
    if suffix in (".xls", ".ods", ".numbers"):
        raise ValueError(f"{suffix} workbooks are not supported: save it as .xlsx or 'CSV UTF-8'")
    _check_size(file)
    if suffix in _WORKBOOK_SUFFIXES:
        return _read_workbook(file), ""
    if suffix != ".parquet":
        return _read_csv(file)
    table = pd.read_parquet(file)
    table = table.reset_index(drop=table.index.names == [None])
    table.index += 1
    return table, ""


def _validate_rows(table: pd.DataFrame, file: Path) -> None:
    mpps = table.reindex(columns=["mpp"])["mpp"]
    invalid_rows_by_message = {
        "the label is missing": table["label"] == "",
        "mpp must be a positive number": (mpps <= 0) | (mpps == float("inf")),
    }
    for message, is_invalid in invalid_rows_by_message.items():
        if is_invalid.any():
            raise InputError(f"{file.name}: line {is_invalid.idxmax()}: {message}")


def read_table(file: Path, known_columns: Collection[str] = ()) -> pd.DataFrame:
    """Return the non-empty rows of a manifest or feature table, indexed by line number.

    The names of RESERVED_COLUMNS and `known_columns` are matched in any letter case.
    """
    try:
        raw, delimiter = _read_raw_table(file)
        names = [_normalize_column_name(name, known_columns) for name in raw.columns]
        raw = raw.set_axis(names, axis=1).drop(columns="", errors="ignore")
        if "label" not in raw:
            raise ValueError(_NO_LABEL_COLUMN_MESSAGE)
        if duplicates := raw.columns[raw.columns.duplicated()].tolist():
            raise ValueError(f"it has two columns named {duplicates[0]!r}")
        text_columns = {*TEXT_COLUMNS, *REVIEW_COLUMNS, *PROVENANCE_COLUMNS}
        table = pd.DataFrame(
            {
                name: _parse_text(raw[name])
                if name in text_columns
                else _parse_numbers(raw[name], name, delimiter)
                for name in raw.columns
            }
        )
    except UnicodeDecodeError:
        raise InputError(f"{file.name} is not UTF-8 text: save it as 'CSV UTF-8'") from None
    except zipfile.BadZipFile:
        raise InputError(f"{file.name} is damaged, or protected by a password") from None
    except (ValueError, csv.Error) as error:
        raise InputError(f"{file.name}: {str(error).strip()}") from None
    table = table[(table.notna() & (table != "")).any(axis=1)]
    _validate_rows(table, file)
    return table
