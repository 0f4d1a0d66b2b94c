"""The catalogue against published load ratings, which depend on the same inner dimensions."""

import math
import re
from pathlib import Path

import pytest
from scipy.optimize import brentq
from scipy.special import ellipe, ellipk

from idlerwatch.diagnosis.catalogue import CATALOGUE
from idlerwatch.diagnosis.geometry import Geometry

PUBLISHED = {
    # designation: bore (mm), outside diameter (mm), static load rating (kN)
    "6204": (20, 47, 6.6),
    "6205": (25, 52, 7.85),
    "6206": (30, 62, 11.3),
    "6305": (25, 62, 11.6),
    "6306": (30, 72, 16.0),
    "6307": (35, 80, 19.0),
    "6308": (40, 90, 24.0),
    "6309": (45, 100, 31.5),
    "6310": (50, 110, 38.0),
    "6311": (55, 120, 45.0),
    "6312": (60, 130, 52.0),
}
TOLERANCE = 0.02
LOOSE_TOLERANCES = {("6305", 8): 0.05}
"""No rating was found for this design, so it is held to that of the design with 7 balls."""
RATED_STRESS_MPA = 4200
STEEL_MPA = 207_000 / (2 * (1 - 0.3**2))
GROOVE_OVER_BALL = 0.52


def static_rating_kn(balls, ball_mm, pitch_mm):
    """The load at which Hertz's stress under the lowest ball reaches the rated one."""
    along = 2 / ball_mm + 2 / (pitch_mm - ball_mm)
    across = (2 - 1 / GROOVE_OVER_BALL) / ball_mm

    def mismatch(m):
        return (ellipe(m) / (1 - m) - ellipk(m)) / (ellipk(m) - ellipe(m)) - along / across

    m = brentq(mismatch, 0.01, 0.9999)
    narrow_mm = 2 * RATED_STRESS_MPA * ellipe(m) / (STEEL_MPA * (along + across))
    ball_load_n = 2 / 3 * math.pi * RATED_STRESS_MPA * narrow_mm**2 / math.sqrt(1 - m)
    return balls * ball_load_n / 5 / 1000  # Stribeck: that ball carries five times its share


DESIGNS = [(name, number) for name, each in CATALOGUE.items() for number in range(len(each))]


@pytest.mark.parametrize(("designation", "number"), DESIGNS)
def test_dimensions_give_the_published_rating(designation, number):
    balls, ball_mm, pitch_mm, _ = CATALOGUE[designation][number]
    bore_mm, outside_mm, rating_kn = PUBLISHED[designation]
    tolerance = LOOSE_TOLERANCES.get((designation, balls), TOLERANCE)
    assert static_rating_kn(balls, ball_mm, pitch_mm) == pytest.approx(rating_kn, rel=tolerance)
    assert pitch_mm == pytest.approx((bore_mm + outside_mm) / 2, abs=1)


def rows_in_the_guide(designation):
    guide = (Path(__file__).parents[1] / "docs/bearings.md").read_text()
    return [row.split("|") for row in re.findall(rf"^\| {designation} \|(.*)", guide, re.MULTILINE)]


@pytest.mark.parametrize(("designation", "number"), DESIGNS)
def test_the_guide_shows_these_ratings(designation, number):
    balls, ball_mm, pitch_mm, _ = CATALOGUE[designation][number]
    row = rows_in_the_guide(designation)[len(CATALOGUE[designation]) + number]
    expected = [balls, static_rating_kn(balls, ball_mm, pitch_mm), PUBLISHED[designation][2]]
    assert [float(cell) for cell in row[:3]] == pytest.approx(expected, abs=0.051)


@pytest.mark.parametrize(("designation", "number"), DESIGNS)
def test_the_guide_shows_these_dimensions_and_orders(designation, number):
    row = rows_in_the_guide(designation)[number]
    orders = Geometry(bearing=designation, rpm=300).designs()[number].values()
    expected = [*CATALOGUE[designation][number], *orders]
    assert [float(cell) for cell in row[:8]] == pytest.approx(expected, abs=0.0006)
