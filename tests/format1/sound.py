"""Sound that is the same in every release, for the stored format 1 model."""

import numpy as np

TURN_HZ = 6.0
ORDERS = {"healthy": 0, "outer_race": 3.07, "inner_race": 4.93}


def window(label, seed):
    rng = np.random.RandomState(seed)
    phase = 2 * np.pi * ORDERS[label] * TURN_HZ * np.arange(44_100) / 44_100
    knocks = rng.uniform(0, 2) * np.exp(8 * (np.cos(phase) - 1)) * bool(ORDERS[label])
    return (0.02 * rng.normal(size=44_100) * (1 + knocks)).astype(np.float32)


def cases():
    """Windows with their turn rates: as trained, then without a speed, then another colour."""
    windows = [window(label, seed) for label in ORDERS for seed in range(1000, 1004)]
    yield from ((each, TURN_HZ) for each in windows)
    yield from ((each, None) for each in windows[::2])
    yield from ((np.diff(each, prepend=each[:1]), TURN_HZ) for each in windows[::4])
