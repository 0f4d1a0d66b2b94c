"""Seconds that are prepared together are judged as they would be live."""

import itertools

import numpy as np
import pytest

from idlerwatch.audio.decode import read_ahead
from idlerwatch.core.errors import UserError
from idlerwatch.diagnosis.belt import UNREPORTED, Belt
from idlerwatch.diagnosis.conveyor import Conveyor
from idlerwatch.simulation.belt import SimulatedBelt
from scenes import NOW, layout, starter

SECONDS, STOP = 45, range(37, 41)


def troubled_seconds(belt_layout):
    """A fault, and at the first microphone a gap, silence, NaN and overloads; then a stop."""
    belt = SimulatedBelt(belt_layout, seed=3)
    belt.fail("A22", 12, "wing", 3)
    seconds = [list(belt.second(0 if second in STOP else 1)) for second in range(SECONDS)]
    seconds[4][0] = None
    seconds[16][0] = np.zeros_like(seconds[16][0])
    seconds[17][0][100] = np.nan
    for second in (30, 31, 32):
        seconds[second][0] = np.clip(100 * seconds[second][0], -1, 1)
    return seconds


@pytest.mark.parametrize("count", [1, 3])
def test_a_recording_gets_the_verdicts_of_a_live_belt(count):
    seconds = troubled_seconds(layout(count))
    belts = [Belt(running=False) if second in STOP else UNREPORTED for second in range(SECONDS)]
    live, recorded = (Conveyor(layout(count), starter()) for _ in range(2))
    expected = [live.process(each, NOW, belt) for each, belt in zip(seconds, belts, strict=True)]
    heard = list(recorded.process_many(seconds, itertools.repeat(NOW), belts))

    first = [verdicts[0] for verdicts in expected]
    assert {v.sensor for v in first} == {"ok", "no_audio", "silent", "invalid", "clipping"}
    assert {"alarm", "stopped"} <= {v.condition for v in first}
    rounded = {"model": {"confidence"}}
    for ours, theirs in zip(itertools.chain(*heard), itertools.chain(*expected), strict=True):
        assert ours.model_dump(exclude=rounded) == theirs.model_dump(exclude=rounded)
        if ours.model:
            assert ours.model.confidence == pytest.approx(theirs.model.confidence, abs=0.002)


def test_reading_ahead_gives_every_second_before_an_error():
    def damaged():
        yield from range(5)
        raise UserError("damaged")

    read = []
    with pytest.raises(UserError, match="damaged"):
        for seconds in read_ahead(damaged(), 3):
            read.append(seconds)
    assert read == [[0, 1, 2], [3, 4]]
