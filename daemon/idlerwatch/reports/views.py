"""Verdicts and sound as people read them, for the dashboard and the survey alike."""

from typing import Any, NamedTuple

import numpy as np

from idlerwatch.core.messages import Finding, PlcSignal, Sensor, Speed, Verdict
from idlerwatch.diagnosis.faults import CONDITIONS, fault_of
from idlerwatch.dsp.spectrogram import BIN_HZ, FRAME, weighted_stft
from idlerwatch.dsp.types import Array
from idlerwatch.storage.history_records import Spectrum, findings_of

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
PLC_WORDS: dict[PlcSignal | None, str] = {
    None: "",
    "ok": "",
    "missing": "No signal from the PLC",
    "stale": "The PLC's signal is stale",
    "implausible": "The PLC's signal is implausible",
}
SPEED_SOURCES = {"plc": "from the PLC", "heard": "as heard", "configured": "as configured"}
SPECTROGRAM_ROWS, BINS_PER_ROW = 93, 4
"""These reach 16 kHz, above which many microphones and codecs give nothing."""
SPECTROGRAM_TOP_KHZ = float(BIN_HZ[SPECTROGRAM_ROWS * BINS_PER_ROW]) / 1000
SPECTROGRAM_RANGE_DB = 45
"""From black to white. A wider range would leave knocks hardly darker than the noise."""
SYLLABLE_FRAMES = 28
"""Half a second, which holds two syllables or more."""
MARKED_HARMONICS = range(2, 13)


def name_words(name: str | None) -> str:
    """Such as "outer race" for outer_race."""
    return (name or "").replace("_", " ")


def urgency(verdict: Verdict) -> tuple[int, int]:
    """Sorts alarms, then watches, each by severity, then unknown, stopped and ok."""
    order = ("alarm", "watch", "unknown", "stopped", "ok")
    return order.index(verdict.standing or verdict.condition), -verdict.severity


def sentence_case(text: str) -> str:
    """With a capital first letter. Unlike `str.capitalize`, it leaves the others as they are."""
    return text[:1].upper() + text[1:]


def fault_words(finding: Finding | Verdict) -> str:
    """Such as "Outer race, incipient stage"."""
    fault = sentence_case(name_words(finding.fault))
    return f"{fault}, {finding.stage} stage" if finding.stage else fault


def place_words(finding: Finding | Verdict) -> str:
    """Such as "wing roller at 42 m ± 1.5 m"."""
    words = [f"{finding.roller} roller"] if finding.roller else []
    if finding.position_m is not None:
        words.append(f"at {metres(finding.position_m)}")
        if finding.position_error_m:
            words.append(f"± {metres(finding.position_error_m)}")
    return " ".join(words)


def metres(distance_m: float) -> str:
    return f"{round(distance_m, 1):g}\N{NO-BREAK SPACE}m"


def speed_words(speed: Speed | None) -> str:
    if not speed:
        return ""
    if speed.belt_speed_m_s is not None:
        value = f"{speed.belt_speed_m_s:.1f} m/s"
    elif speed.rpm is not None:
        value = f"{speed.rpm:.0f} rpm"
    else:
        value = f"{speed.ratio:.0%} of the usual speed"
    return f"{value}, {SPEED_SOURCES[speed.source]}"


def verdict_fields(verdict: Verdict) -> dict[str, Any]:
    """The published verdict without its detectors, and its parts in words."""
    left_out = {"model", "cross_check", "baseline", "findings", "speed"}
    return {
        **verdict.model_dump(mode="json", exclude=left_out),
        **_in_words(verdict),
        "standing": verdict.standing,
        "sensor_words": SENSOR_WORDS[verdict.sensor],
        "speed_words": speed_words(verdict.speed),
        "plc_words": PLC_WORDS[verdict.plc],
        "further": [
            finding.model_dump(mode="json") | _in_words(finding)
            for finding in findings_of(verdict)[1:]
        ],
    }


def _in_words(finding: Finding | Verdict) -> dict[str, str]:
    return {"fault_words": fault_words(finding), "place_words": place_words(finding)}


class DetectorNote(NamedTuple):
    detector: str
    opinion: str
    detail: str
    suspects: bool = False


def detector_notes(verdict: Verdict) -> list[DetectorNote]:
    return [_classifier(verdict), _cross_check(verdict), _baseline(verdict)]


def _classifier(verdict: Verdict) -> DetectorNote:
    if not (model := verdict.model):
        return DetectorNote("Classifier", "Cannot tell", "It has no usable sound to judge.")
    if not model.trusted:
        return DetectorNote("Classifier", "Cannot tell", "It does not know this sound well enough.")
    known = CONDITIONS.get(model.label)
    guess = f"{known.description} ({model.label})" if known else name_words(model.label)
    fault = fault_of(model.label)
    detail = f"Best match: {guess}, confidence {model.confidence:.2f}."
    opinion = f"Sounds like: {name_words(fault)}" if fault else "Sounds healthy"
    return DetectorNote("Classifier", opinion, detail, bool(fault))


def _cross_check(verdict: Verdict) -> DetectorNote:
    name = "Rhythm"
    if not (check := verdict.cross_check):
        return DetectorNote(name, "Cannot tell", "It needs some seconds of a running belt.")
    turning = f" The roller turns at {60 * check.turn_hz:.0f} rpm." if check.turn_hz else ""
    if not check.fault:
        return DetectorNote(name, "No fault rhythm", f"ENVSI {check.envsi:.2f}.{turning}")
    rate = f"{check.frequency_hz:.1f} Hz, " if check.frequency_hz else ""
    clearness = f"{check.significance:.0f} standard deviations above the noise"
    detail = f"{rate}{clearness}, ENVSI {check.envsi:.2f}."
    flagged = verdict.standing is not None
    heard = "Knocks like" if flagged else "Too faint or brief to flag"
    opinion = f"{heard}: {name_words(check.fault)}"
    return DetectorNote(name, opinion, detail + turning, flagged)


def _baseline(verdict: Verdict) -> DetectorNote:
    if not (baseline := verdict.baseline):
        learning = "It is still learning this microphone's normal sound."
        why = learning if verdict.learning else "It has nothing to compare yet."
        return DetectorNote("Baseline", "Cannot tell", why)
    opinion = "The sound has changed" if baseline.deviates else "Sounds as usual"
    detail = f"The pitch that has risen most is {baseline.score:.1f} dB above normal."
    return DetectorNote("Baseline", opinion, detail, baseline.deviates)


def spectrogram_levels(sound: Array) -> Array:
    """(SPECTROGRAM_ROWS, frames) A-weighted levels as bytes, over SPECTROGRAM_RANGE_DB.

    The top of the scale follows the sound, because microphones differ in gain.
    """
    magnitudes = weighted_stft(np.nan_to_num(sound), hop=FRAME * 3 // 4, weighting="A")
    power = np.square(magnitudes[:, : SPECTROGRAM_ROWS * BINS_PER_ROW])
    by_row = power.reshape(len(power), SPECTROGRAM_ROWS, BINS_PER_ROW).mean(axis=2)
    level_db = 10 * np.log10(by_row.T + 1e-20)
    top_db = max(float(np.percentile(level_db, 99.8)), -100)  # so that silence is blank
    share = np.clip(1 + (level_db - top_db) / SPECTROGRAM_RANGE_DB, 0, 1)
    return (255 * share).astype(np.uint8)


def without_speech(levels: Array) -> Array:
    """Average a spectrogram over steps longer than a syllable, so that words cannot be rebuilt."""
    steps = np.array_split(levels, max(1, levels.shape[1] // SYLLABLE_FRAMES), axis=1)
    return np.stack([step.mean(axis=1) for step in steps], axis=1).astype(np.uint8)


class SpectrumMark(NamedTuple):
    frequency_hz: float
    label: str
    """Empty for a harmonic."""
    suspected: bool


def fault_marks(spectrum: Spectrum, verdict: Verdict) -> list[SpectrumMark]:
    """Every part's line, and the harmonics of the part that the cross-check names."""
    suspect = (verdict.cross_check and verdict.cross_check.fault) or verdict.fault
    end_hz = spectrum.start_hz + spectrum.step_hz * len(spectrum.amplitudes)
    marks = []
    for part, rate_hz in spectrum.fault_lines_hz.items():
        name = "once per turn" if part == "eccentric" else name_words(part)
        marks.append(SpectrumMark(rate_hz, f"{name} {rate_hz:.1f}", part == suspect))
        if part == suspect:
            harmonics_hz = [n * rate_hz for n in MARKED_HARMONICS]
            marks += [SpectrumMark(each, "", True) for each in harmonics_hz if each < end_hz]
    return sorted(marks)
