import json

import av
import numpy as np
import pytest
import scipy.signal
import scipy.stats
from scipy.io import wavfile

from idlerwatch import RATE_HZ
from idlerwatch.audio.encode import write_sound
from idlerwatch.core.errors import UserError
from idlerwatch.diagnosis.geometry import PAPER_IDLER, Geometry
from idlerwatch.dsp.stable import alpha_stable, impulses
from idlerwatch.recordings.analysis import Analyzer
from rig import idlerwatch
from scenes import idler, seconds

GEOMETRY = ["--bearing", "6204", "--belt-speed", "1.6", "--roller-diameter", "89"]
FAULTY, HEALTHY = seconds(idler("A21", -8), 11), seconds(idler(), 11)


def analyze(*arguments):
    return idlerwatch("analyze", *arguments)


def lines(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def saved(path, windows):
    write_sound(path, windows)
    return path


def encode(path, codec, rate_hz, channels):
    sound = scipy.signal.resample_poly(np.array(channels), rate_hz, RATE_HZ, axis=1)
    layout = {1: "mono", 2: "stereo", 8: "7.1"}[len(sound)]
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=rate_hz, layout=layout)
        packed = sound.T.reshape(1, -1).astype(np.float32)
        frame = av.AudioFrame.from_ndarray(packed, format="flt", layout=layout)
        frame.sample_rate = rate_hz
        container.mux(stream.encode(frame) + stream.encode(None))
    return path


@pytest.mark.parametrize(
    ("name", "codec", "rate_hz", "count"),
    [
        ("a.wav", "pcm_u8", 22_050, 1),
        ("a.wav", "pcm_s24le", 96_000, 2),
        ("a.wav", "pcm_f64le", 16_000, 8),
        ("a.flac", "flac", 48_000, 2),
        ("a.mp3", "libmp3lame", 44_100, 1),
        ("a.ogg", "libopus", 48_000, 1),
        ("a.m4a", "aac", 48_000, 1),
        ("a.mp4", "aac", 44_100, 2),
    ],
)
def test_any_format_gives_the_same_diagnosis(tmp_path, name, codec, rate_hz, count):
    channels = [np.concatenate(HEALTHY)] * (count - 1) + [np.concatenate(FAULTY)]
    analyses = list(
        Analyzer(PAPER_IDLER).analyze(encode(tmp_path / name, codec, rate_hz, channels))
    )
    assert [a.verdict.fault for a in analyses] == [None] * (count - 1) + ["inner_race"]


def result(tmp_path, windows, geometry=PAPER_IDLER):
    [analysis] = Analyzer(geometry).analyze(saved(tmp_path / "a.wav", windows))
    return analysis.verdict


def test_a_short_recording_is_flagged_if_plain_and_otherwise_unknown(tmp_path):
    assert result(tmp_path, FAULTY[:3]).fault == "inner_race"
    short = result(tmp_path, HEALTHY[:7])
    assert short.condition == "unknown" and "record at least 10 s" in short.reason


def test_a_recording_that_is_mostly_a_stop_or_breaks_off_is_not_ok(tmp_path):
    sound = idler()
    assert result(tmp_path, seconds(sound, 1) + seconds(sound, 29, speed=0)).condition == "stopped"
    assert result(tmp_path, seconds(sound, 20) + seconds(sound, 29, speed=0)).condition == "stopped"
    path = saved(tmp_path / "cut.wav", seconds(sound, 20))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    analyses = Analyzer(PAPER_IDLER).analyze(path)
    assert "breaks off" in next(analyses).verdict.reason
    with pytest.raises(UserError, match="breaks off"):
        next(analyses)


def test_each_fault_in_a_long_recording_is_listed_with_its_time(tmp_path):
    sound, windows = idler(), []
    for label, count in (("A0", 45), ("A21", 15), ("A0", 75), ("A22", 15), ("A0", 20)):
        sound.fail(label, -3)
        windows += seconds(sound, count)
    found = Analyzer(PAPER_IDLER).analyze(saved(tmp_path / "a.wav", windows))
    first, second = sorted(found, key=lambda each: each.start_s)
    assert (first.verdict.fault, second.verdict.fault) == ("inner_race", "outer_race")
    times_s = [first.start_s, first.end_s, second.start_s, second.end_s]
    assert times_s == pytest.approx([45, 60, 135, 150], abs=6)
    assert scipy.stats.kurtosis(first.excerpt) > 1


def test_bad_files_are_named_and_cost_no_others(tmp_path):
    (tmp_path / "empty.wav").touch()
    (tmp_path / "text.wav").write_text("not sound")
    saved(tmp_path / "short.wav", [HEALTHY[0][:9000]])
    saved(tmp_path / "[bold]good.WAV", FAULTY)
    saved(tmp_path / ".hidden.wav", FAULTY)
    result = analyze(tmp_path, tmp_path / "missing.wav", *GEOMETRY)
    assert result.returncode == 1
    assert "[bold]good.WAV" in result.stdout and "inner_race" in result.stdout
    assert "hidden" not in result.stdout
    causes = ["is empty", "too short", "not an audio file", "no such file"]
    assert all(c in line for c, line in zip(causes, result.stderr.splitlines(), strict=True))


def test_a_name_that_the_locale_cannot_show_is_escaped(tmp_path):
    path = saved(tmp_path / "zoë.wav", FAULTY[:3])
    result = idlerwatch("analyze", path, environment={"PYTHONIOENCODING": "ascii"})
    assert result.returncode == 0 and r"zo\xeb.wav" in result.stdout


def test_options_that_cannot_work_get_one_line(tmp_path):
    path = saved(tmp_path / "a.wav", HEALTHY)
    silence = saved(tmp_path / "silence.wav", [0 * HEALTHY[0]] * 2)
    for options, cause in (
        (["--channel", 2], "no channel 2"),
        (["--baseline", silence], "no usable sound"),
        (["--report", path], "must end in .html"),
    ):
        result = analyze(path, *options)
        assert result.returncode == 1 and result.stderr.count("\n") == 1 and cause in result.stderr


def test_a_baseline_flags_a_short_jam_and_excuses_a_known_rhythm(tmp_path):
    sound = idler("A21", -18)
    normal, same = (
        saved(tmp_path / f"{name}.wav", seconds(sound, 12)) for name in ("normal", "same")
    )
    sound.fail("D1", -3)
    jam = saved(tmp_path / "jam.wav", seconds(sound, 10))
    results = lines(analyze(same, jam, "--baseline", normal, "--json"))
    assert [line["condition"] for line in results] == ["ok", "watch"]
    assert results[1]["baseline"]["deviates"]


def test_a_recording_that_dies_is_not_ok(tmp_path):
    for silent_s, condition in ((1, "ok"), (4, "unknown")):
        path = saved(tmp_path / "a.wav", HEALTHY + [0 * HEALTHY[0]] * silent_s)
        [analysis] = Analyzer(PAPER_IDLER).analyze(path)
        assert analysis.verdict.condition == condition
        assert f"{silent_s} of {11 + silent_s} s" in analysis.verdict.reason


@pytest.mark.parametrize("alpha", [2, 1.95, 1.6])
def test_the_papers_impulses_at_twice_its_noise(tmp_path, alpha):
    analyzer, rng = Analyzer(Geometry(frequency_hz=12)), np.random.default_rng(0)

    def detections(signal):
        count = 0
        for _ in range(10):
            sound = signal + alpha_stable(alpha, 2.6, 50_000, rng)
            wavfile.write(tmp_path / "a.wav", 25_000, sound.astype(np.float32))
            count += next(analyzer.analyze(tmp_path / "a.wav")).verdict.fault == "periodic"
        return count

    assert detections(impulses(2, 25_000)) >= 9 and detections(0) == 0


def test_the_separated_component_knocks_more_clearly_than_the_recording(tmp_path):
    path = saved(tmp_path / "a.wav", FAULTY)
    assert analyze(path, *GEOMETRY, "--separate", tmp_path / "parts").returncode == 0
    component = wavfile.read(tmp_path / "parts" / "a-ch1-inner_race.wav")[1].astype(float)
    envelope = np.abs(np.fft.rfft(np.abs(component) - np.abs(component).mean()))
    harmonic = envelope.argmax() * RATE_HZ / len(component) / 28.2
    assert harmonic == pytest.approx(round(harmonic), rel=0.04)
    assert scipy.stats.kurtosis(component) > 2 * scipy.stats.kurtosis(np.concatenate(FAULTY[-3:]))
