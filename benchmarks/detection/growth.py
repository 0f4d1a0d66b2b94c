"""Faults that appear or grow at a microphone that has had time to learn its normal sound."""

from datetime import UTC, datetime

import numpy as np
import scipy.fft

from benchmarks.detection.common import parser_for, random_idler, share, start, starter, table
from benchmarks.detection.naming import NOISE_DB, PARTS
from benchmarks.detection.recordings import bearing_files
from idlerwatch import RATE_HZ
from idlerwatch.audio.decode import read_windows
from idlerwatch.diagnosis.faults import fault_of
from idlerwatch.diagnosis.geometry import PAPER_IDLER
from idlerwatch.diagnosis.monitor import Monitor
from idlerwatch.dsp.bands import FRAME_RATE_HZ, split_bands
from idlerwatch.simulation.idler import SimulatedIdler, Site

HEALTHY_S, DEADLINE_S = 300, 600
SCENES, LEVELS_DB = 30, (-26, -32)
FADE_DB, FADE_HEALTHY_S = (-28, 0), 120
DOUBLING_MINUTES = (15, 2)
"""How often the fault's power doubles, and with it the depth that it adds to its line."""
PIECE_S = 20
"""Short recordings go round and round, so the line is measured over at most this much."""


def flagged_after(monitor, windows):
    """The first second that is flagged, and its fault."""
    for second, window in enumerate(windows):
        if (verdict := monitor.process(window, datetime.now(UTC))).standing:
            return second, verdict.fault
    return None, None


def appears(run, seed, level_db):
    rng = np.random.default_rng(seed)
    geometry = PAPER_IDLER if seed % 2 else random_idler(rng)
    idler, label = SimulatedIdler(geometry, Site.draw(seed), seed), rng.choice(PARTS[seed % 5])
    noise_power = 10 ** (rng.uniform(*NOISE_DB) / 10)
    noise, gain = run.noise(rng), np.float32(idler.background_rms * noise_power**0.5)

    def windows():
        for second in range(HEALTHY_S + DEADLINE_S):
            if second == HEALTHY_S:
                idler.fail(str(label), level_db + 10 * np.log10(1 + noise_power))
            yield idler.window() + gain * next(noise)

    second, fault = flagged_after(Monitor("", "", geometry, starter()), windows())
    run.note(seed, level_db, label, second and second - HEALTHY_S, fault)
    heard = second is not None and second >= HEALTHY_S
    return fault_of(label), heard, heard and fault == fault_of(label), bool(second) and not heard


def new_faults(run):
    rows = []
    for level_db in LEVELS_DB:
        results = run.map(appears, [(run, seed, level_db) for seed in run.seeds(SCENES, 40)])
        for name, wanted in (("Race, ball or cage", False), ("Eccentric", True)):
            group = [each[1:] for each in results if (each[0] == "eccentric") == wanted]
            rows.append([f"{name}, {level_db} dB", *map(share, zip(*group, strict=True))])
    table(["A new fault (simulated)", "Flagged in 10 minutes", "Named", "Flagged before"], rows)


def unit_sound(path):
    sound = np.concatenate([window[0] for window in read_windows(path)])
    return (sound - sound.mean()) / sound.std()


def line_depths(sound, rates_hz):
    """A plain measure, apart from the product's: at each rate, the root power of the first four
    lines in the amplitude envelope of the best of five groups of bands."""
    power = split_bands(sound.reshape(-1, RATE_HZ)).power
    groups = np.sqrt([power[:, low : low + 4].mean(axis=1).ravel() for low in range(0, 20, 4)])
    groups = groups / groups.mean(axis=1, keepdims=True) - 1
    spectra = np.abs(2 * scipy.fft.rfft(groups, norm="forward")) ** 2
    frequencies_hz = scipy.fft.rfftfreq(groups.shape[1], 1 / FRAME_RATE_HZ)
    powers = []
    for rate_hz in rates_hz:
        orders = frequencies_hz / rate_hz
        near = (orders > 0.5) & (orders < 4.5)
        on_line = near & (np.abs(orders - np.rint(orders)) < 0.005 * orders)
        floor = np.median(spectra[:, near], axis=1) / np.log(2)
        powers.append((spectra[:, on_line].sum(axis=1) - floor * on_line.sum()).max())
    return np.sqrt(np.maximum(powers, 0))


def faded(healthy_path, faulty_path, part, geometry, doubling_minutes):
    """The depth of the fault's line at first and when it is flagged, and the fault's level then."""
    healthy, faulty = unit_sound(healthy_path), unit_sound(faulty_path)

    def mixed(start_s, seconds, level_db):
        places = np.arange(start_s * RATE_HZ, (start_s + seconds) * RATE_HZ)
        fault = np.float32(10 ** (level_db / 20)) * faulty.take(places, mode="wrap")
        return np.float32(0.05) * (healthy.take(places, mode="wrap") + fault)

    fading_db = np.arange(*FADE_DB, 3 / (60 * doubling_minutes))
    levels_db = np.concatenate([np.full(FADE_HEALTHY_S, -np.inf), fading_db])
    windows = (mixed(second, 1, level_db) for second, level_db in enumerate(levels_db))
    second, fault = flagged_after(Monitor("", "", geometry, starter()), windows)
    if second is None:
        return "", "never", "", "", ""
    piece_s = min(PIECE_S, len(healthy) // RATE_HZ)
    rates_hz = geometry.fault_rates_hz()[part] * np.linspace(0.94, 1.06, 61)
    rate_hz = rates_hz[line_depths(faulty[: PIECE_S * RATE_HZ], rates_hz).argmax()]
    [first], [then] = (
        line_depths(mixed(0, piece_s, db), [rate_hz]) for db in (-np.inf, levels_db[second])
    )
    times = f"{then / first:.1f}" if first else ""
    return f"{first:.3f}", f"{then:.3f}", times, f"{levels_db[second]:.0f} dB", fault


def fades(run):
    files = [each for each in bearing_files(run) if each[0] in ("bearing-sound", "pillow-block")]
    pairs = [
        (healthy, faulty, label, geometry, minutes)
        for minutes in DOUBLING_MINUTES
        for rig, faulty, label, geometry in files
        for other_rig, healthy, other_label, _ in files
        if (other_rig, other_label) == (rig, "healthy")
        and healthy.stem.split("-")[-1] == faulty.stem.split("-")[-1]
        and (label == "inner_race" or (label, rig) == ("outer_race", "pillow-block"))
    ]
    results = run.map(faded, pairs)
    table(
        [
            "Faded into its rig's healthy sound (real)",
            "Doubles in",
            "Healthy line",
            "When flagged",
            "Times",
            "Level",
            "Named",
        ],
        [
            [f"{p[1].parent.name}/{p[1].stem}", f"{p[-1]} min", *each]
            for p, each in zip(pairs, results, strict=True)
        ],
    )


def main(run):
    print("## Faults that appear and grow\n")
    fades(run)
    new_faults(run)


if __name__ == "__main__":
    main(start(parser_for(__doc__).parse_args()))
