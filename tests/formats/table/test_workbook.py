import zipfile
from pathlib import Path

import openpyxl
import pytest
from openpyxl.styles import Font

from drcli.formats.reading import read_source
from drcli.formats.source import Source
from drcli.selection import Selection

ROWS = [
    ["Trips"],
    [],
    ["zone", 2019, 2020, "Total"],
    ["01001", 1.26, 2.5, 3.76],
    ["=A1", 3.61, "-", 3.61],
    ["Total", 4.87, 2.5, 7.37],
]
ROUNDED = [("01001", 1.3, 2.5, 3.8), ("=A1", 3.6, "-", 3.6), ("Total", 4.9, 2.5, 7.4)]
NEAREST = ("--method", "nearest", "--step", "0.1")


def save(name, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        if rows is ROWS:
            sheet["A5"].data_type = "s"
            sheet["B4"].font = Font(bold=True)
    book.save(name)


def test_the_rest_of_the_workbook_is_kept(cli):
    save("a.xlsx", About=[["Made in", 2020], ["=1+1"]], Data=ROWS)
    result = cli("round", "a.xlsx", *NEAREST)
    assert result.status == 0, result.err
    book = openpyxl.load_workbook("a.rounded.xlsx")
    sheet = book["Data"]
    assert list(sheet.values)[2:] == [("zone", 2019, 2020, "Total"), *ROUNDED]
    assert (sheet["A1"].value, sheet["A5"].data_type, sheet["B4"].font.bold) == ("Trips", "s", True)
    assert book["About"]["A2"].value == "=1+1"
    assert "copied unrounded: sheet About" in result.err
    with zipfile.ZipFile("a.rounded.xlsx") as archive:
        assert not any(b"3.61" in archive.read(part) for part in archive.namelist())


def test_only_writes_one_bare_sheet(cli):
    save("a.xlsx", About=[["Made in", 2020]], Data=ROWS)
    assert cli("round", "a.xlsx", "--only", *NEAREST).status == 0
    (sheet,) = openpyxl.load_workbook("a.rounded.xlsx")
    assert list(sheet.values) == [("zone", 2019, 2020), *(row[:3] for row in ROUNDED[:2])]
    assert sheet["A3"].data_type == "s"


def test_to_and_from_csv(cli):
    save("a.xlsx", Data=ROWS)
    assert cli("round", "a.xlsx", "-o", "b.csv", *NEAREST).status == 0
    assert Path("b.csv").read_text().splitlines()[2] == "'=A1,3.6,-,3.6"
    assert cli("round", "b.csv", "-o", "c.xlsx", *NEAREST).status == 0
    sheet = openpyxl.load_workbook("c.xlsx").active
    assert list(sheet.values)[1:] == ROUNDED
    assert sheet["A3"].data_type == "s"


def test_several_tables_need_a_choice(cli):
    save("a.xlsx", One=ROWS, Two=[["z", "a", "b"], ["A", 1.26, 5]])
    result = cli("round", "a.xlsx", *NEAREST)
    assert result.status == 2
    assert "(One, Two); name one as a.xlsx::SHEET" in result.err
    result = cli("round", "a.xlsx::Two::a", "-o", "-", "--to", "csv", *NEAREST)
    assert result.out == b"z,a\nA,1.3\n"


def test_a_number_shown_with_leading_zeros_is_a_code(cli):
    book = openpyxl.Workbook()
    for row in (["place", "a"], [6037, 15], [1001, 25]):
        book.active.append(row)
    book.active["A2"].number_format = book.active["A3"].number_format = "00000"
    book.save("a.xlsx")
    (tensor,) = read_source(Source("a.xlsx", Path("a.xlsx").read_bytes()), Selection()).tensors
    assert list(tensor.labels[0]) == ["06037", "01001"]


@pytest.mark.filterwarnings("error")
def test_a_label_that_xlsx_cannot_hold(cli):
    Path("a.csv").write_bytes("z,a\nSüd,1.5\n".encode("cp1252"))
    result = cli("round", "a.csv", "-o", "a.xlsx", *NEAREST)
    assert (result.status, Path("a.xlsx").exists()) == (2, False)
    assert "save the input as CSV UTF-8" in result.err


def test_a_damaged_workbook_gets_one_line(cli):
    save("a.xlsx", Data=ROWS)
    with zipfile.ZipFile("a.xlsx") as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    for broken in ("xl/workbook.xml", "xl/worksheets/sheet1.xml", "xl/styles.xml"):
        with zipfile.ZipFile("b.xlsx", "w") as archive:
            for name, content in parts.items():
                archive.writestr(name, content[: len(content) // 2] if name == broken else content)
        result = cli("round", "b.xlsx", *NEAREST)
        assert (result.status, result.err.count("\n")) == (2, 1)
        assert "damaged" in result.err
    assert "damaged" in cli("round", "-", *NEAREST, stdin=Path("a.xlsx").read_bytes()[:900]).err
