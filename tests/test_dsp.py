import numpy as np
import pytest
import scipy.signal
import scipy.stats
from hypothesis import given, settings
from hypothesis import strategies as st

from idlerwatch import RATE_HZ
from idlerwatch.dsp import nmf
from idlerwatch.dsp.bands import BAND_CENTRES_HZ, FRAME_RATE_HZ, split_bands
from idlerwatch.dsp.comb import Comb, CombBank, Lines, significance
from idlerwatch.dsp.envelope import envelope_spectrum, envsi, hilbert_envelope
from idlerwatch.dsp.fold import fold
from idlerwatch.dsp.framing import frames_of
from idlerwatch.dsp.knocks import frames_by_travel, knock_envelopes, sample_at
from idlerwatch.dsp.modulation import PackedSpectra, Spectra
from idlerwatch.dsp.separation import griffin_lim, istft, separate, stft
from idlerwatch.dsp.spikes import limit_spikes
from idlerwatch.dsp.stable import alpha_stable, estimate_alpha, impulses

quick = settings(derandomize=True, max_examples=20, deadline=None)
seeds = st.integers(0, 10_000)


def noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, dtype=np.float32)


@quick
@given(seeds, st.integers(1, 5), st.sampled_from([nmf.multiplicative, nmf.beta_hals]))
def test_nmf_stays_positive_and_never_fits_worse(seed, rank, factorise):
    y = np.abs(noise(12, 40, seed=seed)).astype(float)
    w, h = nmf.random_factors(y, rank, np.random.default_rng(seed))
    for _ in range(5):
        before = np.linalg.norm(y - w @ h)
        w, h = factorise(y, w, h, 1)
        assert np.linalg.norm(y - w @ h) <= before * (1 + 1e-6)
        assert w.min() >= 0 and h.min() >= 0


@pytest.mark.parametrize("beta", [0.5, 1, 1.5])
def test_hals_recovers_an_exact_factorisation(beta):
    rng = np.random.default_rng(0)
    y = (rng.random((20, 3)) ** 4) @ (rng.random((3, 200)) ** 4)
    w, h = nmf.beta_hals(y, *nmf.random_factors(y, 3, rng), 300, beta)
    assert np.linalg.norm(y - w @ h) < 0.01 * np.linalg.norm(y)
    assert np.allclose(np.linalg.norm(w, axis=0), 1)


@quick
@given(st.integers(50, 2000), st.sampled_from([16, 64, 128]))
def test_istft_undoes_stft(size, frame):
    signal = noise(size)
    assert np.allclose(istft(stft(signal, frame), size), signal, atol=1e-4)


def test_griffin_lim_approaches_the_spectrogram():
    target = np.abs(stft(impulses(0.5, 25_000).astype(np.float32), 128))

    def error(iterations):
        return np.linalg.norm(
            np.abs(stft(griffin_lim(target, noise(12_500), iterations), 128)) - target
        )

    assert error(30) < error(1) < np.linalg.norm(target)
    assert error(30) < 0.3 * np.linalg.norm(target)


def test_the_hilbert_envelope_of_a_modulated_tone_is_its_modulation():
    angles = 2 * np.pi * np.arange(1000) / 1000
    modulation = 1 + 0.5 * np.cos(7 * angles)
    assert np.allclose(hilbert_envelope(modulation * np.sin(200 * angles)), modulation)


@quick
@given(st.integers(20, 200), st.integers(1, 20), st.integers(1, 30))
def test_frames_are_numpys_sliding_windows(samples, size, hop):
    signal = noise(2, 2 * samples)[:, ::2]
    expected = np.lib.stride_tricks.sliding_window_view(signal, size, axis=-1)[:, ::hop]
    assert np.array_equal(frames_of(signal, size, hop), expected)


def test_envsi_is_the_share_of_energy_at_the_harmonics():
    time = np.arange(2000) / 1000
    spectrum = envelope_spectrum(np.cos(2 * np.pi * 12 * time) + 2 * np.cos(2 * np.pi * 17 * time))
    assert envsi(spectrum, 0.5, 12, 3) == pytest.approx(1 / 5)
    assert envsi(spectrum, 0.5, 17, 3) == pytest.approx(4 / 5)


@pytest.mark.parametrize("alpha", [1.2, 1.6, 1.9, 2])
def test_alpha_stable_noise_has_its_characteristic_function_and_alpha(alpha):
    samples = alpha_stable(alpha, 1.3, 100_000, np.random.default_rng(0))
    for t in (0.3, 1):
        assert np.cos(t * samples).mean() == pytest.approx(np.exp(-((1.3 * t) ** alpha)), abs=0.01)
    assert estimate_alpha(5 + samples) == pytest.approx(alpha, abs=0.02)


@pytest.mark.parametrize("factorise", [nmf.multiplicative, nmf.beta_hals])
def test_the_papers_method_separates_its_impulses(factorise):
    background = alpha_stable(2, 0.4, 50_000, np.random.default_rng(0))
    component, score = separate(impulses(2, 25_000) + background, 25_000, 12, factorise=factorise)
    assert score > 3 * separate(background, 25_000, 12, factorise=factorise)[1]
    assert np.abs(np.fft.rfft(component)).argmax() / 2 == pytest.approx(5000, abs=500)


def test_bands_are_white_and_place_a_knock_in_time_and_frequency():
    coloured = scipy.signal.lfilter([1], [1, -0.95], noise(RATE_HZ)).astype(np.float32)
    bands = split_bands(coloured)
    assert np.allclose(bands.power.mean(axis=1), 1, atol=0.1)
    assert bands.density.sum() == pytest.approx(coloured.var(), rel=0.02)
    knock = impulses(1, RATE_HZ, fault_hz=1, amplitude=30, decay_per_s=1000, delay_s=0.25)
    power = split_bands(coloured + knock.astype(np.float32)).power
    band, frame = np.unravel_index(power.argmax(), power.shape)
    assert abs(BAND_CENTRES_HZ[band] - 5000) < 720 and abs(frame - FRAME_RATE_HZ / 4) <= 2


def test_only_impulsive_noise_is_limited():
    bang = noise(RATE_HZ)
    bang[1000:3000] *= 20
    assert limit_spikes(noise(RATE_HZ)) is None and limit_spikes(bang) is None
    spiky = alpha_stable(1.7, 1, RATE_HZ, np.random.default_rng(0)).astype(np.float32)
    assert np.abs(limit_spikes(spiky)).max() < 4


def test_a_batch_of_windows_gives_what_each_gives_alone():
    windows = noise(3, RATE_HZ)
    together = knock_envelopes(split_bands(windows).power, 720).astype(int)
    alone = [knock_envelopes(split_bands(window).power, 720) for window in windows]
    assert np.abs(together - alone).max() <= 1


def spectra_of(envelopes):
    return Spectra.of(envelopes.astype(np.float32), np.ones(envelopes.shape[1]), 720, 10)


def test_the_floor_of_a_sloping_spectrum_is_one():
    sloping = scipy.signal.lfilter([1], [1, -0.9], noise(50, 7200))
    assert np.allclose(spectra_of(sloping).ratio.reshape(50, 10, -1).mean((0, 2)), 1, atol=0.08)


@quick
@given(st.floats(10, 80), st.floats(0.2, 1), seeds)
def test_a_comb_measures_its_lines_amplitudes_and_the_bank_finds_it(rate_hz, amplitude, seed):
    angles = 2 * np.pi * rate_hz * np.arange(7200) / 720
    lines = amplitude * sum(np.cos(k * angles) / k for k in (1, 2, 3))
    spectra = spectra_of(0.3 * noise(1, 7200, seed=seed) + lines)
    combs = [Comb(rate_hz * off, 1, 3, 0.01, 0.002) for off in (0.97, 1, 1.03)]
    [measured] = Lines.of(spectra, combs[1]).amplitudes()
    assert measured == pytest.approx(amplitude / np.arange(1, 4), rel=0.15, abs=0.02)
    assert CombBank(combs, 10, 3600).scores(spectra).argmax() == 1


def test_averaged_spectra_know_how_much_their_noise_scatters():
    envelopes = noise(4, 3600 * 21)
    average, *later = (spectra_of(envelopes[:, k * 3600 :][:, :7200]) for k in range(20))
    for count, each in enumerate(later, 2):
        average = average.blend(each, 1 / min(count, 6))
    assert average.ratio.std() == pytest.approx(average.looks**-0.5, rel=0.15)


def test_the_bank_scores_faint_lines_as_each_comb_measures_them():
    spectra = spectra_of(noise(3, 7200))
    spectra = spectra.with_ratio(spectra.ratio.clip(max=5))  # higher bins count for less
    combs = [Comb(rate_hz, 1, 8, 0.01, 0.002) for rate_hz in (7.3, 21.9, 38.4)]
    expected = np.array([Lines.of(spectra, comb).deviations for comb in combs])
    assert CombBank(combs, 10, 3600).scores(spectra) == pytest.approx(expected, abs=1e-4)


def test_a_slow_average_does_not_drift_by_being_packed():
    exact = spectra_of(noise(2, 7200))
    packed = PackedSpectra.of(exact)
    for seed in range(1, 200):
        look = spectra_of(noise(2, 7200, seed=seed))
        exact = exact.blend(look, 1 / 60)
        packed = PackedSpectra.of(packed.unpack().blend(look, 1 / 60))
    assert packed.steps.ratio.nbytes == exact.ratio.nbytes / 2
    assert np.allclose(packed.unpack().ratio, exact.ratio, rtol=3e-3)


def test_significance_matches_the_gamma_distribution():
    exact = scipy.stats.norm.isf(scipy.stats.gamma(8).sf(8 + 20))
    assert significance(np.array(20.0), np.ones(8)) == pytest.approx(exact, abs=0.1)


def test_a_rhythm_that_follows_a_ramp_is_one_line_in_travel():
    times_s = np.arange(12 * 720) / 720
    travel_s = 0.7 * times_s + 0.025 * times_s**2
    frames = frames_by_travel(0.7 + 0.05 * (np.arange(12) + 0.5), 720, 10)
    ramped = (0.1 * noise(1, len(times_s)) + np.cos(2 * np.pi * 30 * travel_s)).astype(np.float32)
    lines = Lines.of(spectra_of(sample_at(ramped, frames)), Comb(30, 1, 2, 0.01, 0.01))
    assert lines.amplitudes()[0, 0] == pytest.approx(1, abs=0.1)


def test_folding_finds_the_rate_of_faint_exact_knocks():
    envelopes = noise(2, 2880)
    envelopes[1, 7::120] += 1.8
    scores = fold(envelopes, 1440, np.array([11.9, 12.0, 12.1]))
    assert scores[1, 1] > 6 and np.sort(scores.ravel())[-2] < 4.5
