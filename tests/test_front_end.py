import numpy as np
import pytest
import scipy.signal
from hypothesis import given, settings
from hypothesis import strategies as st

from idlerwatch import RATE_HZ
from idlerwatch.diagnosis.classifier_inputs import InputMaker
from idlerwatch.diagnosis.geometry import PAPER_IDLER, Geometry
from idlerwatch.dsp.bands import split_bands
from idlerwatch.dsp.features import FrontEnd
from idlerwatch.dsp.features_lines import AXIS_STEP
from idlerwatch.dsp.features_rhythm import COMBS, LOWEST_ORDER, ORDER_BIN_STEPS, comb_depths
from idlerwatch.dsp.spectrogram import BIN_HZ, PAPER_HOP, weighted_stft
from idlerwatch.dsp.weighting import weighting_gain
from idlerwatch.simulation.dataset import recording

COMPACT = FrontEnd("A", 4096, compact=True, uses_speed=True)
WINDOW = next(recording("A22", PAPER_IDLER, site=1, seconds=1))

# IEC 61672-1, table 3: the third-octave band's number, then A and C in dB.
IEC_TABLE = [
    (10, -70.4, -14.3),
    (13, -50.5, -6.2),
    (15, -39.4, -3.0),
    (18, -26.2, -0.8),
    (21, -16.1, -0.2),
    (24, -8.6, 0.0),
    (27, -3.2, 0.0),
    (30, 0.0, 0.0),
    (33, 1.2, -0.2),
    (36, 1.0, -0.8),
    (39, -1.1, -3.0),
    (42, -6.6, -8.5),
    (43, -9.3, -11.2),
]


def heard(windows, geometry=PAPER_IDLER, front_end=COMPACT, speed_ratio=1):
    windows = np.atleast_2d(windows)
    rows = np.zeros(len(windows), int)
    return InputMaker(front_end, [geometry]).inputs(
        rows, windows, split_bands(windows), speed_ratio
    )


@pytest.mark.parametrize(("band", "a_db", "c_db"), IEC_TABLE)
def test_weightings_match_the_standard(band, a_db, c_db):
    gains = [weighting_gain(np.array(10 ** (band / 10)), kind) for kind in ("A", "C", "none")]
    assert 20 * np.log10(gains) == pytest.approx([a_db, c_db, 0], abs=0.051)


def test_the_paper_spectrogram_matches_scipy():
    _, _, theirs = scipy.signal.stft(
        WINDOW, nperseg=1024, noverlap=900, boundary=None, padded=False
    )
    ours = weighted_stft(WINDOW, hop=PAPER_HOP, weighting="A")
    assert ours.shape == (348, 512)
    expected = 512 * abs(theirs[1:].T) * weighting_gain(BIN_HZ, "A")
    np.testing.assert_allclose(ours, expected, atol=1e-4)


@settings(derandomize=True, deadline=None, max_examples=10)
@given(gain_db=st.integers(-60, 30))
def test_features_ignore_loudness(gain_db):
    for name, value in heard(WINDOW * np.float32(10 ** (gain_db / 20))).items():
        np.testing.assert_allclose(value, heard(WINDOW)[name], atol=0.01)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(rpm=st.integers(0, 30_000), level=st.sampled_from([0, 1e-12, 1, 1e4]), flat=st.booleans())
def test_features_are_finite_float32_at_any_speed_and_level(rpm, level, flat):
    window = np.float32(level) * (np.ones_like(WINDOW) if flat else WINDOW)
    for value in heard(window, speed_ratio=rpm / 343).values():
        assert value.dtype == np.float32
        assert np.isfinite(value).all()


def swelling(rate_hz, depth, seconds=4):
    """Noise with four harmonics in its envelope, whose squares sum to that of `depth`."""
    phase, lines = 2 * np.pi * rate_hz * np.arange(seconds * RATE_HZ) / RATE_HZ, np.arange(1, 5)
    swell = 1 + depth * np.array([0.7, 0.5, 0.4, 0.32]) @ np.cos(np.outer(lines, phase))
    noise = np.random.default_rng(0).normal(size=len(swell))
    return (noise * swell).astype(np.float32).reshape(seconds, -1)


@pytest.mark.parametrize("turn_hz", [4.0, 9.0, 25.0])
def test_a_rhythm_shows_at_its_order_whatever_the_speed(turn_hz):
    orders = heard(swelling(3.3 * turn_hz, 0.3), Geometry(rpm=60 * turn_hz))["orders"][-1]
    order = LOWEST_ORDER * np.exp(AXIS_STEP * ORDER_BIN_STEPS * (orders.argmax() + 0.5))
    assert order == pytest.approx(3.3, rel=0.03)


@pytest.mark.parametrize("rpm", [200, 1500])
@pytest.mark.parametrize("error", [0.94, 1.06])
@pytest.mark.parametrize("depth", [0.15, 0.5])
def test_a_parts_comb_measures_its_modulation_depth_from_the_first_second(rpm, error, depth):
    geometry = Geometry(bearing="6205", rpm=rpm)
    sound = swelling(error * geometry.fault_rates_hz()["inner_race"], depth)
    depths = comb_depths(heard(sound, geometry)["combs"])
    assert depths[:, COMBS.index("inner_race")] == pytest.approx([depth] * 4, rel=0.25)
    assert depths[-1, COMBS.index("cage")] < 0.06


def test_a_model_trained_without_speeds_hears_rhythm_in_hertz():
    blind = FrontEnd("A", 4096, compact=True, uses_speed=False)
    with_speed, without = (heard(WINDOW, g, blind)["orders"] for g in (PAPER_IDLER, Geometry()))
    assert without.any() and np.array_equal(with_speed, without)
    assert not heard(WINDOW, Geometry())["orders"].any()
