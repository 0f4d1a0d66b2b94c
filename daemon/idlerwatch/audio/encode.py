"""Writing sound."""

import itertools
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import av
import numpy as np

from idlerwatch import RATE_HZ
from idlerwatch.dsp.types import Array

CODECS = {"wav": "pcm_s16le", "flac": "flac", "mp3": "libmp3lame"}


def write_sound(target: Path | BinaryIO, blocks: Iterable[Array], kind: str = "wav") -> None:
    """Write float blocks at RATE_HZ, mono or (channels, samples), in a format of `CODECS`."""
    name = str(target.absolute()) if isinstance(target, Path) else target
    rows = map(np.atleast_2d, blocks)
    first = next(rows, np.zeros((1, 1)))
    layout = "mono" if len(first) == 1 else f"{len(first)} channels"
    with av.open(name, "w", format=kind) as container:
        stream = container.add_stream(CODECS[kind], rate=RATE_HZ, layout=layout)
        assert isinstance(stream, av.AudioStream)
        for block in itertools.chain([first], rows):
            samples = np.clip(block, -1, 1).astype(np.float32).T.reshape(1, -1)
            frame = av.AudioFrame.from_ndarray(samples, format="flt", layout=layout)
            frame.sample_rate = RATE_HZ
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
