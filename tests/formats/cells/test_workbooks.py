"""Workbooks are made and read back with openpyxl, and their parts edited where it cannot."""

import datetime
import io
import re
import tempfile
import zipfile

import numpy as np
import openpyxl
import pytest
from openpyxl.chart import BarChart, Reference
from openpyxl.styles import Font

from drcli.errors import InputError, QuestionError
from drcli.table import MemoryTable, Numbers

ROWS = [["Trips"], [], ["zone", 2019, 2020], ["01001", 1.26, 2.5], ["x=A1", 3.61, "-"]]
SHEET = "xl/worksheets/sheet1.xml"
MAIN = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
LINKS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"


def saved(rows=ROWS, prepare=None, **others):
    book = openpyxl.Workbook()
    book.active.title = "Data"
    for title, own in {"Data": rows, **others}.items():
        sheet = book["Data"] if title == "Data" else book.create_sheet(title)
        for row in own:
            sheet.append(row)
    if prepare:
        prepare(book["Data"])
    stream = io.BytesIO()
    book.save(stream)
    return stream.getvalue()


def parts(content):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        return {name: archive.read(name).decode("latin1") for name in archive.namelist()}


def zipped(texts):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w") as archive:
        for name, text in texts.items():
            archive.writestr(name, text.encode("latin1"))
    return stream.getvalue()


def replaced(content, *pairs, **added):
    texts = parts(content)
    for old, new in pairs:
        assert any(re.search(old, text) for text in texts.values()), old
        texts = {name: re.sub(old, new, text) for name, text in texts.items()}
    return zipped(texts | added)


def loaded(content, **options):
    return openpyxl.load_workbook(io.BytesIO(content), **options)


def everything(content):
    return " ".join(parts(content).values())


def test_the_rest_is_kept(opened, written):
    def prepare(sheet):
        sheet["B4"].font = Font(bold=True)

    before = saved(prepare=prepare, About=[["Made in", 2020], ["=1+1"]])
    before = replaced(before, **{"xl/drawings/shape.xml": "<shape/>"})
    after, notes = written(opened(before), "2-3", decimals=1)
    sheet = loaded(after)["Data"]
    assert list(sheet.values)[3:] == [("01001", 1.3, 2.5), ("x=A1", 3.6, "-")]
    assert sheet["B4"].font.bold and loaded(after)["About"]["A2"].value == "=1+1"
    assert parts(after).keys() == parts(before).keys()
    assert "copied unrounded: sheet About" in notes and "3.61" not in everything(after)


def test_only_writes_one_sheet_and_keeps_hidden_cells_hidden(opened, written):
    def prepare(sheet):
        sheet.row_dimensions[5].hidden = sheet.column_dimensions["C"].hidden = True
        sheet["A5"] = "=A1"
        sheet["A5"].data_type = "s"

    table = opened(saved(prepare=prepare, About=[["Made in", 2020]]))
    (sheet,) = loaded(written(table, "2-3", only=True)[0])
    assert list(sheet.values) == [("zone", 2019, 2020), ("01001", 1, 2), ("=A1", 4, "-")]
    assert sheet["A3"].data_type == "s"
    assert [sheet.row_dimensions[row].hidden for row in (2, 3)] == [False, True]
    assert sheet.column_dimensions["C"].hidden
    text, notes = written(table, "2-3", "csv")
    assert text.endswith(b"'=A1,4,-\n") and "not in this format: 2020, row 5" in notes


def test_numbers_on_a_hidden_sheet_are_a_question(opened, written):
    def prepare(sheet):
        sheet.parent["Raw"].sheet_state = "hidden"

    table = opened(saved(prepare=prepare, Raw=[["word"]] * 300 + [["17"]]))
    with pytest.raises(QuestionError, match=r"hidden sheet Raw.*only=True"):
        written(table, "2-3")
    assert written(opened(saved(prepare=prepare, Raw=[["word"]])), "2-3")[0]


def test_macros_are_kept_or_asked_about(opened, written):
    link = '<Relationship Id="m" Type="http://x/vbaProject" Target="vbaProject.bin"/>'
    before = replaced(
        saved(),
        (
            r"openxmlformats-officedocument.spreadsheetml.sheet.main",
            "ms-excel.sheet.macroEnabled.main",
        ),
        (r'<Relationship [^>]*Target="styles.xml"[^>]*>', rf"\g<0>{link}"),
        **{"xl/vbaProject.bin": "\0\xff macros"},
    )
    table = opened(before)
    after = written(table, "2-3")[0]
    assert parts(after)["xl/vbaProject.bin"] == "\0\xff macros"
    assert "macroEnabled" in everything(after)
    with pytest.raises(QuestionError, match="has macros"):
        written(table, "2-3", "xlsx")
    assert "macroEnabled" not in everything(written(table, "2-3", "xlsx", only=True)[0])


@pytest.mark.parametrize(
    "pairs",
    [
        [
            (MAIN, "http://purl.oclc.org/ooxml/spreadsheetml/main"),
            (LINKS, "http://purl.oclc.org/ooxml/officeDocument/relationships"),
        ],
        [("</sheetData>", '</sheetData><mergeCells><mergeCell ref="B4:C4"/></mergeCells>')],
        [(r' r="[A-C][345]"', "")],
        [(r"<(/?)(row|c|v|is)\b", r"<\1x:\2"), ("<worksheet ", f'<worksheet xmlns:x="{MAIN}" ')],
    ],
    ids=["strict", "value under a merged cell", "cells without places", "prefixes"],
)
def test_other_spellings(pairs, opened, written):
    table = opened(replaced(saved(), *pairs))
    again = opened(written(table, "2-3")[0], like=table)
    assert np.array_equal(again.numbers([1, 2]), [[1, 2], [4, np.nan]], equal_nan=True)


def test_formulas_become_values_inside_and_lose_their_results_outside(opened, written):
    rows = [["z", "a", "b"], ["A", 1.26, 111], ["B", 3.61, 222], [], ["Note: twice", None, None]]
    before = replaced(
        saved(rows),
        ("<v>111</v>", '<f t="shared" ref="C2:C6" si="0">B2*2</f><v>2.52</v>'),
        ("<v>222</v>", '<f t="shared" si="0"/><v>7.22</v>'),
        (
            "</sheetData>",
            '<row r="6"><c r="C6" t="str"><f t="shared" si="0"/>'
            "<v>was 3.61</v></c></row></sheetData>",
        ),
        ("</Types>", '<Override PartName="/xl/calcChain.xml" ContentType="x"/></Types>'),
        **{"xl/calcChain.xml": "<calcChain/>", "docProps/thumbnail.jpeg": "picture"},
    )
    after, notes = written(opened(before), "a,b")
    assert [cell.value for cell in loaded(after).active["C"]] == ["b", 3, 7, None, None, "=B6*2"]
    assert not re.search("3.61|calcChain|thumbnail", everything(after) + " ".join(parts(after)))
    assert "other formulas are kept" in notes


@pytest.mark.parametrize("stored", ["", "0"])
def test_formulas_that_were_never_calculated(stored, opened):
    content = saved([["z", "a", "b"], ["A", 1.5, "=B2*2"], ["B", 2.5, "=B3*2"]])
    with pytest.raises(InputError, match="row 2, b has a formula that was never calculated"):
        opened(replaced(content, (r"<v ?/>|<v></v>", f"<v>{stored}</v>")))


def test_chart_and_pivot_caches_go(opened, written):
    def prepare(sheet):
        chart = BarChart()
        chart.add_data(Reference(sheet, 2, 4, 2, 5))
        sheet.add_chart(chart)

    cache = '<numCache><ptCount val="1"/><pt idx="0"><v>3.61</v></pt></numCache>'
    pivot = {
        "xl/worksheets/_rels/sheet2.xml.rels": f'<Relationships><Relationship Id="p" '
        f'Type="{LINKS}/pivotTable" Target="../pivotTables/p.xml"/></Relationships>',
        "xl/pivotTables/p.xml": '<pivotTableDefinition><location ref="A1:B1"/>'
        "</pivotTableDefinition>",
        "xl/pivotCache/pivotCacheRecords1.xml": '<pivotCacheRecords count="1">'
        '<r><n v="3.61"/></r></pivotCacheRecords>',
        "xl/pivotCache/pivotCacheDefinition1.xml": "<pivotCacheDefinition>"
        '<sharedItems maxValue="3.61"><n v="3.61"/><s v="3.61"/></sharedItems>'
        "</pivotCacheDefinition>",
    }
    charted = replaced(
        saved(prepare=prepare, Pivot=[["Sum", 3.61]]), ("</numRef>", f"{cache}</numRef>")
    )
    after = written(opened(replaced(charted, **pivot), key="Data"), "2-3")[0]
    assert "3.61" not in everything(after) and "refreshOnLoad" in everything(after)
    assert len(loaded(written(opened(charted, key="Data"), "2-3")[0])["Data"]._charts) == 1


def test_formats_that_say_what_a_number_is(opened, written):
    def prepare(sheet):
        for cell, code in zip(sheet[2], ["00000", None, "0.0%", '"$"#,##0.00'], strict=True):
            cell.number_format = code or cell.number_format

    rows = [["id", "day", "share", "cost"], [6037, datetime.date(2020, 1, 31), 0.334, 12.6]]
    table = opened(saved(rows, prepare))
    assert [table.text(0, column) for column in range(4)] == [
        "06037",
        "2020-01-31",
        "33.4%",
        "$12.6",
    ]
    for only in (False, True):
        cells = loaded(written(table, "share,cost", only=only)[0]).active[2][2:]
        assert [cell.value for cell in cells] == [0.33, 13]
        assert "%" in cells[0].number_format and "$" in cells[1].number_format


def test_numbers_stored_as_text(opened, written):
    rows = [["z", "a", "share", "cost"], ["N", "1.213", 0.25, "$7"], ["S", 977, 0.75, "$9"]]
    table = opened(saved(rows))
    assert table.numbers([1, 2]).tolist() == [[1213, 0.25], [977, 0.75]]
    after = written(table, "a,cost")[0]
    assert [cell.value for cell in loaded(after).active[2]] == ["N", 1213, 0.25, "$7"]
    assert "1.213" not in everything(after)
    with pytest.raises(QuestionError, match="three decimals or a thousands"):
        opened(saved([["z", "a"], ["N", "1.213"], ["S", "2.408"]]))


def test_several_tables_need_a_choice(opened):
    content = saved(Two=[["z", "a", "b"], ["A", 1.26, 5]])
    with pytest.raises(InputError, match=r"\(Data, Two\); name one as t.xlsx::SHEET"):
        opened(content, "t.xlsx")
    assert opened(content, key="Two::a").names == ["z", "a", "b"]


def test_long_integers_stay_exact_as_text(written):
    table = MemoryTable("m", [Numbers(["n"], np.array([[2**53 + 1], [7]]))])
    sheet = loaded(written(table, format="xlsx")[0]).active
    assert [cell.value for cell in sheet["A"]] == ["n", "9007199254740993", 7]


def test_a_stopped_write_leaves_nothing_behind(opened, written, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(InputError, match="save the input as CSV UTF-8"):
        written(opened("z,a\nSüd,1.5\n".encode("cp1252")), "a", "xlsx")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("broken", ["xl/workbook.xml", SHEET, "xl/styles.xml"])
def test_a_damaged_workbook_is_named(broken, opened):
    texts = parts(saved())
    texts[broken] = texts[broken][: len(texts[broken]) // 2]
    for content in (zipped(texts), saved()[:900]):
        with pytest.raises(InputError, match="damaged"):
            opened(content)
