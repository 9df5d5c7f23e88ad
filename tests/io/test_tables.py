import openpyxl
import pandas as pd
import pytest

import cytograde
from cytograde.io.tables import read_table


@pytest.mark.parametrize(
    ("delimiter", "written", "expected"),
    [
        (",", ["1,016.55", "429.5"], [1016.55, 429.5]),
        (",", ["1,016,550", "987"], [1016550, 987]),
        (",", ["1.016", "987"], [1.016, 987]),
        ("\t", ["0,247", "-1,5"], [0.247, -1.5]),
        (";", ["1.016,55", "429,5"], [1016.55, 429.5]),
        (";", ["1\u00a0016,55", "1,5E-03"], [1016.55, 0.0015]),
        (";", ["1,016", "987"], [1.016, 987]),
        (";", ["1.5", "987"], [1.5, 987]),
        (";", ["1.016", "2.500"], [1.016, 2.5]),
        (";", ["1,2,3", "4.1.2027"], ["1,2,3", "4.1.2027"]),
        (";", ["1 200", "37", "15\u202f400"], [1200, 37, 15400]),
        (",", ["1 200", "3.5"], [1200, 3.5]),
        (";", ["1'200.5", "37"], [1200.5, 37]),
        (";", ["\u22123,5", "\u221212"], [-3.5, -12]),
        (",", ["1 2", "room 4"], ["1 2", "room 4"]),
        (";", ["1.016", "987"], None),
        ("\t", ["1,016", "987"], None),
    ],
)
def test_numbers_are_parsed_unless_ambiguous(tmp_path, delimiter, written, expected):
    pd.DataFrame({"label": "a", "size": written}).to_csv(tmp_path / "t.csv", sep=delimiter)
    if expected:
        assert read_table(tmp_path / "t.csv")["size"].tolist() == expected
    else:
        with pytest.raises(cytograde.InputError, match=r"line 2.*thousands or decimals"):
            read_table(tmp_path / "t.csv")


def write_workbook(file, **rows_by_sheet):
    workbook = openpyxl.Workbook()
    for name, rows in rows_by_sheet.items():
        sheet = workbook.create_sheet(name)
        for row in rows:
            sheet.append(row)
    workbook.save(file)
    return file


def test_workbook_gives_same_table_as_csv(tmp_path):
    rows = [[], ["My cells"], ["Image", "Label", None, "group", "mpp", "site", "area"]]
    rows += [
        ["a.png", "NA", None, 7, 0.247, 1, 1.234],
        [],
        ["b.png", "HSIL", None, "007", 1, 2, None],
    ]
    file = write_workbook(tmp_path / "t.XLSX", notes=[["no table"]], cells=rows)
    lines = (",".join("" if value is None else str(value) for value in row) for row in rows)
    (tmp_path / "t.csv").write_text("\n".join(lines))
    pd.testing.assert_frame_equal(read_table(file), read_table(tmp_path / "t.csv"))
    assert read_table(file)[["group", "site"]].to_numpy().tolist() == [["7", "1"], ["007", "2"]]


def test_ambiguous_or_damaged_workbook_is_rejected(tmp_path):
    file = write_workbook(tmp_path / "t.xlsx", a=[["label"], ["x"]], b=[["label"], ["y"]])
    with pytest.raises(cytograde.InputError, match="each have a 'label' column"):
        read_table(file)
    file.write_bytes(file.read_bytes()[:500])
    with pytest.raises(cytograde.InputError, match=r"t\.xlsx is damaged"):
        read_table(file)
