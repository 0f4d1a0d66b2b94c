import struct

import av
import numpy as np
import pytest
import scipy.io.wavfile

from idlerwatch import RATE_HZ
from idlerwatch.audio.decode import IncompleteRecording, read_windows, recordings_in
from idlerwatch.audio.encode import write_sound
from idlerwatch.core.errors import UserError
from idlerwatch.recordings.batch import expand

CODECS = {"wav": "pcm_s16le", "flac": "flac", "mp3": "libmp3lame", "aiff": "pcm_s16be"}
SECONDS = 4


def encoded(folder, kind, rate_hz=RATE_HZ, layout="mono"):
    samples = SECONDS * rate_hz * av.AudioLayout(layout).nb_channels
    noise = np.random.default_rng(0).normal(0, 0.05, (1, samples)).astype(np.float32)
    frame = av.AudioFrame.from_ndarray(noise, format="flt", layout=layout)
    frame.sample_rate = rate_hz
    with av.open(str(path := folder / f"whole.{kind}"), "w") as container:
        stream = container.add_stream(CODECS[kind], rate=rate_hz, layout=layout)
        container.mux(stream.encode(frame) + stream.encode(None))
    return path.read_bytes()


def read(folder, kind, content):
    """The seconds read, and what was wrong."""
    (path := folder / f"changed.{kind}").write_bytes(content)
    seconds = 0
    try:
        for _ in read_windows(path):
            seconds += 1
    except IncompleteRecording as error:
        return seconds, error.problem
    return seconds, None


def claiming(wav, size):
    at = wav.index(b"data") + 4
    return wav[:at] + struct.pack("<I", size) + wav[at + 4 :]


@pytest.mark.parametrize("kind", CODECS)
def test_padding_is_harmless_and_breaking_off_is_reported(tmp_path, kind):
    whole = encoded(tmp_path, kind)
    assert read(tmp_path, kind, whole + bytes(50_000)) == (SECONDS, None)
    seconds, problem = read(tmp_path, kind, whole[: len(whole) * 5 // 8])
    assert seconds == 2 and "breaks off" in problem


@pytest.mark.parametrize("kind", ["wav", "flac", "aiff"])
def test_more_sound_than_the_header_claims_is_reported(tmp_path, kind):
    assert " state" in read(tmp_path, kind, 2 * encoded(tmp_path, kind))[1]


@pytest.mark.parametrize("size", [0, 2 * RATE_HZ])
def test_a_wav_file_that_was_never_closed_is_heard_to_its_end(tmp_path, size):
    seconds, problem = read(tmp_path, "wav", claiming(encoded(tmp_path, "wav"), size))
    assert seconds == SECONDS and "not closed properly" in problem


def test_a_wav_file_from_a_pipe_or_with_long_notes_is_whole(tmp_path):
    whole, title = encoded(tmp_path, "wav"), b"\xe9" * 60_000
    notes = struct.pack("<4sI8sI", b"LIST", len(title) + 12, b"INFOINAM", len(title)) + title
    for content in (claiming(whole, 0xFFFFFFFF), whole + notes):
        assert read(tmp_path, "wav", content) == (SECONDS, None)


def test_joined_mp3_files_are_read_whole_and_a_hole_is_passed_and_reported(tmp_path):
    first, other = encoded(tmp_path, "mp3"), encoded(tmp_path, "mp3", 48_000, "stereo")
    assert read(tmp_path, "mp3", first + first + other) == (3 * SECONDS, None)
    seconds, problem = read(tmp_path, "mp3", first[:8000] + bytes(6000) + first[14_000:])
    assert seconds == 3 and "damaged" in problem


@pytest.mark.parametrize("rate_hz", [1, 2**30])
def test_a_false_sample_rate_is_refused(tmp_path, rate_hz):
    wav = encoded(tmp_path, "wav")[:20_000]
    with pytest.raises(UserError, match=f"changed.wav: it states a sample rate of {rate_hz} Hz"):
        read(tmp_path, "wav", wav[:24] + struct.pack("<II", rate_hz, 2 * rate_hz) + wav[32:])


def test_a_folder_gives_linked_and_oddly_named_recordings_and_names_the_rest(tmp_path):
    (walk := tmp_path / "walk").mkdir()
    (elsewhere := tmp_path / "elsewhere").mkdir()
    (walk / "linked").symlink_to(elsewhere)
    (elsewhere / "circle").symlink_to(walk)
    for path in (walk / "a.3ga", elsewhere / "b.wav", walk / ".hidden.wav"):
        write_sound(path, [np.zeros(RATE_HZ)])
    (walk / "notes.txt").write_text("north side")
    assert recordings_in(walk) == [walk / "a.3ga", walk / "linked" / "b.wav"]
    assert expand([walk]) == (recordings_in(walk), [walk / "notes.txt"], [])


@pytest.mark.parametrize(("channels", "kind"), [(1, "f4"), (2, "f4"), (3, "i2"), (9, "i2")])
def test_every_sample_reaches_its_own_channel_and_second(tmp_path, channels, kind):
    steps = np.random.default_rng(0).integers(-9999, 9999, (5 * RATE_HZ // 2, channels))
    stored = steps if kind == "i2" else steps / 32768
    scipy.io.wavfile.write(path := tmp_path / "a.wav", RATE_HZ, stored.astype(kind))
    assert np.array_equal(32768 * np.hstack(list(read_windows(path))), steps[: 2 * RATE_HZ].T)


def test_too_many_channels_are_named_as_the_cause(tmp_path):
    scipy.io.wavfile.write(path := tmp_path / "wide.wav", RATE_HZ, np.ones((RATE_HZ, 65), "i2"))
    with pytest.raises(UserError, match="65 channels; at most 64"):
        list(read_windows(path))
