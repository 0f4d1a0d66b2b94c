import datetime
import zipfile

import openpyxl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from idlerwatch.core import sheets
from idlerwatch.core.errors import UserError
from idlerwatch.core.tables import Table

CLEAN = [("005", 1.5), ("1-2", 1200.0)]


def read(path):
    table = Table(path, required=("name",), optional=("position_m",))
    return [(row.text("name"), row.number("position_m", -10, 10_000, "m")) for row in table]


def csv_file(folder, text):
    (folder / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / "t.csv"


def workbook(folder, rows, edit=lambda sheet: None):
    book = openpyxl.Workbook()
    book.active.append(["Read me first"])
    sheet = book.create_sheet("Idlers")
    for row in rows:
        sheet.append(row)
    edit(sheet)
    book.save(folder / "t.xlsx")
    return folder / "t.xlsx"


@pytest.mark.parametrize(
    "text",
    [
        "name,position_m\n005,1.5\n1-2,1200",
        "\ufeffName;Position (m)\r\n005;1,5\r\n;\r\n1-2;1.200\r\n",
        'sep=,\nIdlers, "north" pit\n\nNAME,note,POSITION M\n005,"a\nb",1.5\n,x,\n1-2,,"1,200"',
        "position_m\tname\t\t\r1,5 m\t 005 \r1 200,0\t1-2\r",
        "name|position_m\n005|+1.5\nname|position_m\n1-2|1.2E3",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(tmp_path, text):
    assert read(csv_file(tmp_path, text)) == CLEAN


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("title\nname,position_m\na,far", "row 3, column position_m: is 'far'; give a number"),
        ("name,position_m\na,nan", "give a number from -10 to 10000"),
        ("name,position_m\na,1 2", "give a number"),
        ("name,position_m\n,3", "row 2, column name: is empty"),
        ("name,position_m\na,1,5", "row 2: more cells than the header"),
        ("name;position_m\n1.1;1.200", "'1.200' could be 1.2 or 1200"),
        ('name,position_m\na,"1,200"', "'1,200' could be 1.2 or 1200"),
        ('name,note\na,"big\nb,small\n', "row 2: unexpected end of data"),
        ("name,Name\na,b", "two columns named name"),
        ("idler,position_m\na,1", "no header row with the columns name"),
        ("name\né".encode("latin-1"), "save it as 'CSV UTF-8'"),
    ],
)
def test_a_mistake_is_named_with_its_place(tmp_path, text, message):
    with pytest.raises(UserError) as error:
        read(csv_file(tmp_path, text))
    assert message in str(error.value)


def test_three_decimals_in_a_comma_separated_file_are_decimals(tmp_path):
    assert read(csv_file(tmp_path, "name,position_m\na,4.000")) == [("a", 4.0)]


def test_a_workbook_reads_as_it_is_shown(tmp_path):
    def edit(sheet):
        sheet["A4"].number_format = "000"
        sheet["A7"].number_format = '"M"00'
        sheet.merge_cells("B7:B8")

    rows = [["Register"], [], ["Name", "Position (m)"], [5, 1.5], [], ["1-2", "1200"]]
    path = workbook(tmp_path, [*rows, [7, 1.234], [8.0]], edit)
    assert read(path) == [*CLEAN, ("M07", 1.234), ("8", 1.234)]


@pytest.mark.parametrize(
    ("cell", "message"), [(datetime.date(2026, 1, 2), "holds a date"), ("#N/A", "holds the error")]
)
def test_a_cell_that_the_spreadsheet_spoilt_is_refused_only_if_it_is_used(tmp_path, cell, message):
    assert read(workbook(tmp_path, [["name", "fitted"], ["a", cell]])) == [("a", None)]
    with pytest.raises(UserError, match=f"row 2, column name: {message}"):
        read(workbook(tmp_path, [["name"], [cell]]))


def test_a_second_sheet_with_the_table_is_ambiguous_unless_hidden(tmp_path):
    def copy(sheet, state):
        sheet.parent.copy_worksheet(sheet).sheet_state = state

    assert len(read(workbook(tmp_path, [["name"], ["a"]], lambda s: copy(s, "hidden")))) == 1
    with pytest.raises(UserError, match="'Idlers' and 'Idlers Copy' both hold"):
        read(workbook(tmp_path, [["name"], ["a"]], lambda s: copy(s, "visible")))


def test_a_damaged_or_huge_workbook_is_refused(tmp_path, monkeypatch):
    path = workbook(tmp_path, [["name"], ["a"]])
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(UserError, match="damaged"):
        read(path)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sheet.xml", " " * 2_000_001)
    monkeypatch.setattr(sheets, "MAX_UNPACKED_BYTES", 2_000_000)
    with pytest.raises(UserError, match="unpacks to over 2 MB"):
        read(path)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.integers(-1000, 999_999), min_size=1, max_size=5), st.sampled_from(";\t"))
def test_a_european_table_gives_the_numbers_that_were_written(tmp_path_factory, cents, separator):
    written = [f"{cent / 100:,.2f}".translate(str.maketrans(",.", ".,")) for cent in cents]
    text = "\n".join([f"name{separator}position_m", *(f"a{separator}{n}" for n in written)])
    rows = read(csv_file(tmp_path_factory.getbasetemp(), text))
    assert [position for _, position in rows] == [cent / 100 for cent in cents]
