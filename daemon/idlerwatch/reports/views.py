"""Verdicts and sound as people read them, for the dashboard and the survey alike."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from idlerwatch.core.messages import Sensor, Verdict
from idlerwatch.diagnosis.faults import CONDITIONS, fault_of
from idlerwatch.dsp.spectrogram import BIN_HZ, FRAME, weighted_stft
from idlerwatch.dsp.types import Array
from idlerwatch.storage.history_records import Spectrum

SENSOR_WORDS: dict[Sensor, str] = {
    "ok": "",
    "no_audio": "No sound arrives",
    "silent": "Microphone silent",
    "stuck": "Microphone stuck",
    "clipping": "Microphone clipping",
    "invalid": "Invalid samples",
    "hum": "Mains hum only",
    "muffled": "Microphone muffled",
}
SPECTROGRAM_ROWS, BINS_PER_ROW = 93, 4
SPECTROGRAM_TOP_KHZ = float(BIN_HZ[SPECTROGRAM_ROWS * BINS_PER_ROW]) / 1000
SPECTROGRAM_RANGE_DB = 45
SYLLABLE_FRAMES = 28
"""Half a second, which holds two syllables or more."""


def spoken(name: str | None) -> str:
    return (name or "").replace("_", " ")


def standing(verdict: Verdict) -> str | None:
    """The watch or alarm in force, whether the idler is being heard or not."""
    return verdict.condition if verdict.condition in ("watch", "alarm") else verdict.held


def urgency(verdict: Verdict) -> tuple[int, int]:
    """Sorts alarms, then watches, each by severity, then idlers that nobody can vouch for."""
    order = ("alarm", "watch", "unknown", "stopped", "ok")
    return order.index(standing(verdict) or verdict.condition), -verdict.severity


def work_list(verdicts: Iterable[Verdict]) -> list[Verdict]:
    due = (v for v in verdicts if standing(v) or v.condition == "unknown" or v.sensor != "ok")
    return sorted(due, key=urgency)


def summary(verdict: Verdict) -> dict[str, Any]:
    """The published verdict, and its short forms in words."""
    finding = spoken(verdict.fault)
    finding = (
        finding[:1].upper() + finding[1:] + (f", {verdict.stage} stage" if verdict.stage else "")
    )
    return {
        **verdict.model_dump(mode="json", exclude={"model", "cross_check", "baseline"}),
        "standing": standing(verdict),
        "finding": finding,
        "sensor_words": SENSOR_WORDS[verdict.sensor],
    }


class Statement(NamedTuple):
    witness: str
    says: str
    detail: str
    accuses: bool = False


def statements(verdict: Verdict) -> list[Statement]:
    return [_classifier(verdict), _cross_check(verdict), _baseline(verdict)]


def _classifier(verdict: Verdict) -> Statement:
    if not (model := verdict.model):
        return Statement("Classifier", "No opinion", "It has no usable sound to judge.")
    known = CONDITIONS.get(model.label)
    guess = f"{known.description} ({model.label})" if known else spoken(model.label)
    if not model.trusted:
        return Statement("Classifier", "Not counted", "This sound is unlike its training data.")
    fault = fault_of(model.label)
    detail = f"Best match: {guess}, confidence {model.confidence:.2f}."
    says = f"Sounds like: {spoken(fault)}" if fault else "Sounds healthy"
    return Statement("Classifier", says, detail, bool(fault))


def _cross_check(verdict: Verdict) -> Statement:
    if not (check := verdict.cross_check):
        return Statement("Cross-check", "No opinion", "It needs some seconds of a running belt.")
    turning = f" The roller turns at {60 * check.turn_hz:.0f} rpm." if check.turn_hz else ""
    if not check.fault:
        return Statement("Cross-check", "No fault rhythm", f"ENVSI {check.envsi:.2f}.{turning}")
    rate = f"{check.frequency_hz:.1f} Hz, " if check.frequency_hz else ""
    detail = f"{rate}ENVSI {check.envsi:.2f}, {check.significance:.0f} deviations above chance."
    return Statement("Cross-check", f"Rhythm: {spoken(check.fault)}", detail + turning, True)


def _baseline(verdict: Verdict) -> Statement:
    if not (baseline := verdict.baseline):
        return Statement("Baseline", "No opinion", "It has nothing to compare yet.")
    says = "The sound has changed" if baseline.deviates else "Sounds as usual"
    detail = f"Distance from normal: {baseline.score:.1f}."
    return Statement("Baseline", says, detail, baseline.deviates)


def spectrogram(sound: Array) -> Array:
    """(SPECTROGRAM_ROWS, frames) A-weighted levels as bytes, over SPECTROGRAM_RANGE_DB.

    The top of the scale follows the sound, because microphones differ in gain.
    """
    magnitudes = weighted_stft(np.nan_to_num(sound), hop=FRAME * 3 // 4, weighting="A")
    power = np.square(magnitudes[:, : SPECTROGRAM_ROWS * BINS_PER_ROW])
    level_db = 10 * np.log10(power.reshape(len(power), SPECTROGRAM_ROWS, -1).mean(axis=2) + 1e-20)
    top_db = max(float(np.percentile(level_db, 99.8)), -100)  # so that silence is blank
    return (255 * np.clip(1 + (level_db.T - top_db) / SPECTROGRAM_RANGE_DB, 0, 1)).astype(np.uint8)


def without_speech(levels: Array) -> Array:
    """Average a spectrogram over steps longer than a syllable, so that words cannot be rebuilt."""
    steps = np.array_split(levels, max(1, levels.shape[1] // SYLLABLE_FRAMES), axis=1)
    return np.stack([step.mean(axis=1) for step in steps], axis=1).astype(np.uint8)


class Mark(NamedTuple):
    frequency_hz: float
    label: str
    """Empty for a harmonic."""
    accused: bool


def fault_marks(spectrum: Spectrum, verdict: Verdict) -> list[Mark]:
    """Every part's line, and the harmonics of the part that the cross-check names."""
    accused = (verdict.cross_check and verdict.cross_check.fault) or verdict.fault
    end_hz = spectrum.start_hz + spectrum.step_hz * len(spectrum.amplitudes)
    marks = []
    for part, rate_hz in spectrum.fault_lines_hz.items():
        name = "once per turn" if part == "eccentric" else spoken(part)
        marks.append(Mark(rate_hz, f"{name} {rate_hz:.1f}", part == accused))
        if part == accused:
            marks += [Mark(n * rate_hz, "", True) for n in range(2, 13) if n * rate_hz < end_hz]
    return sorted(marks)
