"""Naming the damaged part in 30 s of realistic sound, against two textbook methods."""

from collections import Counter
from datetime import UTC, datetime
from unittest.mock import patch

import numpy as np
import scipy.stats
from matplotlib.figure import Figure

from benchmarks.detection.common import parser_for, random_idler, start, starter, table
from idlerwatch import RATE_HZ
from idlerwatch.diagnosis.faults import fault_of
from idlerwatch.diagnosis.geometry import PAPER_IDLER
from idlerwatch.diagnosis.monitor import Monitor
from idlerwatch.diagnosis.rhythm import search
from idlerwatch.dsp.envelope import envelope_spectrum, envsi
from idlerwatch.dsp.nmf import beta_hals, random_factors
from idlerwatch.dsp.separation import stft
from idlerwatch.simulation.idler import SimulatedIdler, Site

SECONDS = 30
PARTS = [["A11", "A21", "A31"], ["A12", "A22", "A32"], ["A13", "A23", "A33"], ["C1"], ["B3"]]
SNRS_DB = [-32, -29, -26, -23, -20, -14, -8, -2]
TARGET_DB = -26
NOISE_DB, LOUD_NOISE_DB = (-20, -10), (-10, 0)
"""The real noise's power over the belt's. Most is brighter than a belt: where knocks ring, rain
at -10 dB is already as loud as the belt is."""
SCENES, TARGET_SCENES, LOUD_SCENES, PEER_SCENES = 50, 400, 150, 25
METHODS = ["idlerwatch", "NMF and ENVSI as in the paper", "Band chosen by kurtosis"]


def scene(run, seed, snr_db, noise_db=NOISE_DB, faint_lines=False):
    """Every other scene is the paper's idler. `snr_db` is over belt and real noise together."""
    rng = np.random.default_rng(seed)
    geometry = PAPER_IDLER if seed % 2 else random_idler(rng)
    idler = SimulatedIdler(geometry, Site.draw(seed), seed)
    idler.lines.depths *= faint_lines
    noise_power = 10 ** (rng.uniform(*noise_db) / 10)
    noise, gain = run.noise(rng), np.float32(idler.background_rms * noise_power**0.5)
    label = "A0" if snr_db is None else str(rng.choice(PARTS[seed % len(PARTS)]))
    if snr_db is not None:
        idler.fail(label, snr_db + 10 * np.log10(1 + noise_power))
    windows = [idler.window() + gain * next(noise) for _ in range(SECONDS)]
    return geometry, windows, fault_of(label), idler.turn_hz


def best_group(lines):
    return np.eye(len(lines.deviations))[lines.deviations.argmax()]


def ours(run, seed, snr_db, noise_db=NOISE_DB, faint_lines=False, nmf=True):
    """The truth, the fault that the cross-check names at the end, and the turn rate's error. On a
    healthy scene, a fault that is flagged at any moment counts too."""
    geometry, windows, truth, turn_hz = scene(run, seed, snr_db, noise_db, faint_lines)
    monitor = Monitor("", "", geometry, starter())
    with patch.object(search, "resonances", search.resonances if nmf else best_group):
        verdicts = [monitor.process(window, datetime.now(UTC)) for window in windows]
    found = verdicts[-1].cross_check
    named = found and found.fault
    if truth is None:
        named = next((v.fault for v in verdicts if v.fault), found and found.fault)
    error = abs(found.turn_hz / turn_hz - 1) if found and found.turn_hz else np.nan
    return truth, named, error


def peers(run, seed, snr_db):
    """Each peer's best ENVSI per part, searched over the same speeds."""
    geometry, windows, truth, _ = scene(run, seed, snr_db)
    spectrogram = np.abs(stft(np.concatenate(windows), 128))[:, ::2]
    start = random_factors(spectrogram, 4, np.random.default_rng(0))
    activations = beta_hals(spectrogram, *start, 50)[1]
    bands = np.sqrt(np.add.reduceat(spectrogram**2, np.arange(0, 48, 3))[:-1])
    spikiest = bands[[np.argmax(scipy.stats.kurtosis(bands, axis=1))]]
    step_hz = RATE_HZ / 64 / spectrogram.shape[1]
    scores = []
    for envelopes in (activations, spikiest):
        spectra = envelope_spectrum(envelopes)
        scores.append(
            [
                max(
                    envsi(spectra, step_hz, f, 8, 1).max() for f in hz * np.linspace(0.96, 1.04, 81)
                )
                for hz in geometry.fault_rates_hz().values()
            ]
        )
    return list(geometry.fault_rates_hz()).index(truth) if truth else -1, scores


def peer_curves(run):
    """A peer names the part furthest above its healthy scores, at 2% false detections."""
    healthy = run.map(peers, [(run, seed, None) for seed in run.seeds(3 * PEER_SCENES, 2)])
    null = np.log([scores for _, scores in healthy])
    mean, deviation = null.mean(axis=0), null.std(axis=0) + 1e-9
    threshold = np.quantile(((null - mean) / deviation).max(axis=2), 0.98, axis=0)
    curves = []
    for snr_db in SNRS_DB:
        results = run.map(peers, [(run, seed, snr_db) for seed in run.seeds(PEER_SCENES, 3)])
        truths = np.array([truth for truth, _ in results])[:, None]
        scores = (np.log([scores for _, scores in results]) - mean) / deviation
        curves.append(
            ((scores.argmax(axis=2) == truths) & (scores.max(axis=2) > threshold)).mean(0)
        )
    return np.transpose(curves)


def named_share(results):
    return np.mean([truth == named for truth, named, _ in results])


def main(run):
    print("## Naming the part (simulated idlers, real noise)\n")
    results = {
        snr_db: run.map(
            ours,
            [
                (run, s, snr_db)
                for s in run.seeds(TARGET_SCENES if snr_db == TARGET_DB else SCENES, 3)
            ],
        )
        for snr_db in SNRS_DB
    }
    healthy = run.map(ours, [(run, seed, None) for seed in run.seeds(TARGET_SCENES, 2)])
    right = [named_share(each) for each in results.values()]
    curves = np.vstack([right, peer_curves(run)])
    table(
        ["Named at", *(f"{snr_db} dB" for snr_db in SNRS_DB)],
        [[name, *(f"{x:.0%}" for x in curve)] for name, curve in zip(METHODS, curves, strict=True)],
    )
    outcomes = Counter(
        (
            truth,
            "right" if named == truth else named if named in (None, "unidentified") else "wrong",
        )
        for truth, named, _ in results[TARGET_DB]
    )
    kinds = ("right", "unidentified", "wrong", None)
    table(
        [f"At {TARGET_DB} dB", "Right", "Unidentified", "Wrong part", "Missed"],
        [
            [part, *(outcomes[part, kind] for kind in kinds)]
            for part in sorted({t for t, _ in outcomes})
        ],
    )
    errors = [error for *_, error in results[TARGET_DB]]
    print(
        f"Healthy scenes with any fault: {sum(bool(n) for _, n, _ in healthy)} of {len(healthy)}."
    )
    loud, loud_healthy = (
        run.map(ours, [(run, s, snr_db, LOUD_NOISE_DB) for s in run.seeds(LOUD_SCENES, 30)])
        for snr_db in (TARGET_DB, None)
    )
    print(
        f"In louder noise: {named_share(loud):.0%} named, and "
        f"a fault in {np.mean([bool(n) for _, n, _ in loud_healthy]):.1%} of healthy scenes."
    )
    seeds = run.seeds(TARGET_SCENES, 3)
    with_lines = run.map(ours, [(run, s, TARGET_DB, NOISE_DB, True) for s in seeds])
    print(f"Beside a healthy bearing's faint line: {named_share(with_lines):.0%} named.")
    without = run.map(ours, [(run, s, TARGET_DB, NOISE_DB, False, False) for s in seeds])
    print(
        f"Without NMF, from the best single group: {named_share(without):.1%} named, against "
        f"{named_share(results[TARGET_DB]):.1%}."
    )
    print(f"Turn rate: within {np.nanquantile(errors, 0.95):.1%} in 95% of scenes.\n")

    figure = Figure(figsize=(6.5, 3.6), layout="constrained")
    axes = figure.subplots()
    axes.plot(SNRS_DB, 100 * curves.T, "o-", label=METHODS)
    axes.set(xlabel="Defect over background (dB)", ylabel="Part named (%)", ylim=(-3, 103))
    axes.set_title("30 s of a simulated idler in real noise")
    axes.legend()
    figure.savefig(run.figures / "naming.png", dpi=80)


if __name__ == "__main__":
    main(start(parser_for(__doc__).parse_args()))
