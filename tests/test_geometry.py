import pytest

from idlerwatch.cli.geometry import parse_geometry
from idlerwatch.core.errors import UserError
from idlerwatch.diagnosis.catalogue import CATALOGUE
from idlerwatch.diagnosis.faults import CONDITIONS, fault_of
from idlerwatch.diagnosis.geometry import PAPER_IDLER, Geometry


def test_the_papers_idler():
    assert PAPER_IDLER.turn_hz == pytest.approx(5.722, abs=1e-3)
    assert PAPER_IDLER.part_orders() == pytest.approx(
        {"outer_race": 3.067, "inner_race": 4.933, "rolling_element": 3.990, "cage": 0.617},
        abs=1e-3,
    )


@pytest.mark.parametrize("name", CATALOGUE)
def test_the_race_orders_add_up_to_the_balls(name):
    geometry = Geometry(bearing=f"{name}-2RS C3", rpm=300)
    orders = geometry.part_orders()
    assert orders["outer_race"] + orders["inner_race"] == pytest.approx(geometry.bearing.balls)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("6204", 96, 89, None, None), "--belt-speed"),
        (("6204", float("nan"), 89, None, None), "--belt-speed"),
        (("6204", 1.6, 0.089, None, None), "--roller-diameter"),
        (("6204", 1.6, None, None, None), "go together"),
        (("6204", None, None, None, None), "needs a speed"),
        (("9999", None, None, 300, None), "not in the catalogue"),
        (("6204", 1.6, 89, 300, None), "not both"),
        ((None, None, None, 300, "outer=3"), "--orders outer"),
        ((None, None, None, 300, "outer_race=3,585"), "write it as"),
        (("6204", None, None, 9000, None), "would knock at"),
    ],
)
def test_impossible_geometry_names_its_cause(options, cause):
    with pytest.raises(UserError, match=cause):
        parse_geometry(*options)


def test_labels_mean_faults():
    assert len(CONDITIONS) == 18
    labels = ("A0", "Healthy", "a22", "A31", "D1", "my label")
    assert list(map(fault_of, labels)) == [
        None,
        None,
        "outer_race",
        "inner_race",
        "jammed",
        "my label",
    ]
