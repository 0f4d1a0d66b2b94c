import openpyxl
import pytest

from idlerwatch.core.errors import UserError
from idlerwatch.diagnosis.notation import parse_rollers
from idlerwatch.service.config import load_config

CONVEYOR = """\
[[conveyor]]
name = "cv01"
belt_speed_m_s = 4.0
rollers = [{ name = "wing", diameter_mm = 152, bearing = "6308" }]
"""
IDLERS = """\
[[conveyor.idler]]
name = "005"
device = "UMC1820"
channel = 2
position_m = 7.5
asset = "0012"
renamed_from = "1-2"

[[conveyor.idler]]
name = "006"
url = "rtsp://admin:hunter2@camera/1"
position_m = 1200
rollers = [
  { name = "wing", diameter_mm = 152.4, bearing = "6308" },
  { name = "centre", diameter_mm = 178, bearing = "6310" },
]
"""
REGISTER = """\
North pit idlers;;

Conveyor;Name;Fitted by;Device;URL;Channel;Position (m);Asset;Renamed from;Rollers
CV01;006;;;rtsp://admin:hunter2@camera/1;;1.200;;;wing:152,4:6308, centre:178:6310
;;;;;;;;;
cv01;005;day shift;UMC1820;;2;7,5;0012;1-2;
"""


def load(folder, register, conveyors=CONVEYOR, name="idlers.csv"):
    if register:
        (folder / name).write_text(register, encoding="utf-8-sig")
    top = f'register = "{name}"\n' if name else ""
    (folder / "site.toml").write_text(f'{top}site = "north-pit"\nnode = "pc1"\n{conveyors}')
    return load_config(folder / "site.toml")


def test_a_register_gives_the_same_site_as_the_file(tmp_path):
    written_out = load(tmp_path, None, CONVEYOR + IDLERS, name=None)
    assert load(tmp_path, REGISTER).conveyor == written_out.conveyor


def test_a_workbook_keeps_names_as_they_are_shown(tmp_path):
    book = openpyxl.Workbook()
    for row in [
        ["Idlers"],
        ["conveyor", "name", "file", "asset", "rpm", "bearing"],
        [1, 5, "sound\\a.wav", 100200300400, 343.5, 6204],
    ]:
        book.active.append(row)
    book.active["B3"].number_format = "000"
    (tmp_path / "lists").mkdir()
    book.save(tmp_path / "lists/idlers.xlsx")
    ((key, idler),) = load(tmp_path, None, "", "lists/idlers.xlsx").idlers().items()
    assert (key, idler.asset, idler.rpm) == (("1", "005"), "100200300400", 343.5)
    assert (idler.file, idler.bearing.designation) == (tmp_path / "lists/sound/a.wav", "6204")


def test_rows_join_the_idlers_of_the_file(tmp_path):
    register = 'conveyor,name,device,position_m,rpm,orders\ncv01,m,b,9,300,"{ cage = 0.6 }"'
    (conveyor,) = load(tmp_path, register, CONVEYOR + IDLERS).conveyor
    assert [idler.name for idler in conveyor.idler] == ["005", "m", "006"]
    assert conveyor.idler[1].orders == {"cage": 0.6}


def test_one_register_serves_several_pcs(tmp_path):
    register = "node,conveyor,name,device\nPC1,cv01,a,card\npc2,cv01,b,card\npc2,cv02,c,other"
    conveyors = CONVEYOR + CONVEYOR.replace("cv01", "cv02")
    assert list(load(tmp_path, register, conveyors).idlers()) == [("cv01", "a")]
    with pytest.raises(UserError, match="no row has this PC's name, 'pc1'"):
        load(tmp_path, register.replace("PC1", "pc3"), conveyors)
    with pytest.raises(UserError, match="row 3, column node: is empty"):
        load(tmp_path, register.replace("pc2", "", 1), conveyors)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (";2;", ";two;", "row 6, column channel: is 'two'; give a number from 1 to 128"),
        (";2;", ";2,5;", "row 6, column channel: should be a valid integer"),
        (";1.200;", ";;", "row 4, column position_m: idler 006 has no position_m"),
        (";005;", ";006;", "row 4, column name: duplicate idler '006'"),
        (";005;", ";0/5;", "row 6, column name: '0/5' would break an MQTT topic"),
        (";005;", ";;", "row 6, column name: is empty"),
        (";1-2;", ";006;", "row 6, column renamed_from: idler 005 is renamed_from '006'"),
        ("CV01", "CV1", "row 4, column conveyor: 'CV1' is not a [[conveyor]] of the site file"),
        ("UMC1820", "", "row 6: give exactly one of device, url and file"),
        ("rtsp:", "ftp:", "row 4, column url: give an address"),
        (";rtsp://admin:hunter2@camera/1;", "UMC1820;;2", "row 4, column channel: cv01/005 and"),
        ("centre:178", "centre", "row 4, column rollers:"),
        (":6310", ":9999", "row 4, column rollers: bearing: '9999' is not in the catalogue"),
        ("centre:", "wing:", "row 4: idler 006: give each type of roller its own name"),
        ("Channel", "Chanel", "the column chanel looks like channel"),
        ("Position (m)", "Position", "the column position looks like position_m"),
        ("Name", "Idler", "no header row with the columns conveyor, name"),
    ],
)
def test_a_mistake_names_its_row_and_column(tmp_path, old, new, message):
    with pytest.raises(UserError) as error:
        load(tmp_path, REGISTER.replace(old, new))
    assert message in str(error.value)
    assert str(error.value).startswith(str(tmp_path / "idlers.csv"))
    assert "hunter2" not in str(error.value)


def test_a_conveyor_that_no_row_names_is_a_mistake(tmp_path):
    with pytest.raises(UserError, match="conveyor cv02: has no idlers"):
        load(tmp_path, REGISTER, CONVEYOR + CONVEYOR.replace("cv01", "cv02"))


@pytest.mark.parametrize("between", [";", " ; ", ",", ", ", " ", "\n"])
def test_rollers_on_one_line(between):
    assert parse_rollers(f"wing:152,4:6308-2RS C3{between}return:133") == [
        {"name": "wing", "diameter_mm": 152.4, "bearing": "6308-2RS C3"},
        {"name": "return", "diameter_mm": 133, "bearing": None},
    ]
