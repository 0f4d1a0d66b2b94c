"""Telling the recording equipment's rhythms from a roller's.

Mains, buffers, codecs and power supplies keep exact time. So can a bearing on a steady drive, so
an exact rhythm must also have a rate at which equipment runs, or be made of identical clicks.
"""

import numpy as np
import scipy.fft

from idlerwatch.dsp.types import Array

MAINS_HZ = np.array([50, 60, 100, 120])
MAINS_ERROR = 0.004
"""Grids hold their frequency this closely."""
SAMPLE_RATES_HZ = np.array([16_000, 22_050, 32_000, 44_100, 48_000])
FRAME_SIZES = np.array([256, 512, 1024, 1152, 2048, 4096, 8192])
BUFFERS_HZ = np.append(SAMPLE_RATES_HZ[:, None] / FRAME_SIZES, [10, 20, 25, 40, 125, 200, 250])
"""Buffers and codec frames of the usual sizes, and of round numbers of milliseconds."""
CRYSTAL_ERROR = 0.0004

LEAST_S = 5
"""In less sound, a bearing's slip does not show."""
RATE_ERROR = 0.01
"""How far the search's rate may be from the true one."""
PADDING = 4
TOP_HZ = 360
"""Harmonics are looked at up to here, or to the third if that is higher."""
LINE_REACH = 3
"""Resolutions on either side of an exact line that it leaks into."""
SLIP_WIDTH = 0.006
"""Slip spreads a high harmonic over at least this share of its frequency."""
EXACT_SHARE = 0.82
"""An exact rhythm has this share of its upper harmonics' power in one resolution."""
UPPER_HEARD, CLICKS_HEARD = 3.5, 10.0
"""And those stand this many times over the noise floor, or the second figure at an unknown rate,
of which there are enough for noise to find one."""
FLAT, CLICK_HARMONICS = 0.48, 8
"""A click does not ring, so its upper harmonics are this high beside its first. Telling that
takes so many harmonics."""
FLAT_EIGHTH = 0.8
"""In sound too short for that, an eighth harmonic this high beside the third may be a click's."""
NOISE_PEAK, CLICK_SIDEBAND, CLOCK_SIDEBAND = 14.0, 0.02, 0.2
"""Clicks are all alike, so nothing between their harmonics passes this multiple of the floor by
this share of their power, or the greater share at a known rate. A roller's knocks vary."""


def is_clock_rate(rate_hz: float, error: float = 0) -> bool:
    return bool(
        np.abs(rate_hz / MAINS_HZ - 1).min() < MAINS_ERROR + error
        or np.abs(rate_hz / BUFFERS_HZ - 1).min() < CRYSTAL_ERROR + error
    )


def equipment_rate(
    envelope: Array, envelope_hz: int, rate_hz: float, *, may_be_shell: bool
) -> float | None:
    """The exact rate of a rhythm near `rate_hz`, if only equipment would keep it so exactly.

    `envelope` is in time, not in travel. A roller's shell does not slip at all, so where the
    rate is that of the turn, it must also be one at which equipment runs.
    """
    seconds = len(envelope) / envelope_hz
    taper = np.sin(np.linspace(0, np.pi, len(envelope), dtype=np.float32))
    power = np.abs(scipy.fft.rfft(envelope * taper, PADDING * len(envelope))) ** 2
    per_hz = PADDING * seconds
    count = max(int(TOP_HZ / rate_hz), 3)
    harmonics = np.arange(1, min(count, int(0.48 * envelope_hz / rate_hz)) + 1)
    if len(harmonics) < 2:
        return None
    step = 0.5 / (per_hz * rate_hz * harmonics[-1])
    rates_hz = rate_hz * (1 + np.arange(-RATE_ERROR, RATE_ERROR, step))
    lines = power[np.rint(np.outer(rates_hz, harmonics) * per_hz).astype(int)]
    best = int(np.log(lines + 1e-12).sum(axis=1).argmax())
    exact_hz, peaks = float(rates_hz[best]), lines[best]

    upper = harmonics[len(harmonics) // 2 :]
    reach = int(max(SLIP_WIDTH * exact_hz * upper[-1] / 2, 5 / seconds) * per_hz)
    centres = np.rint(upper * exact_hz * per_hz).astype(int)[:, None]
    around = power.take(centres + np.arange(-reach, reach + 1), mode="clip").mean(axis=0)
    floor = np.median(power[centres.min() - 2 * reach : centres.max() + 2 * reach]) / np.log(2)
    line = (around - floor)[reach - PADDING : reach + PADDING + 1].sum()
    if around[reach] < UPPER_HEARD * floor or line < EXACT_SHARE * (around - floor).sum():
        return None
    first = np.median(peaks[: max(len(harmonics) // 4, 1)])
    upper_peak = np.median(peaks[len(harmonics) // 2 :])
    # Harmonics beyond the envelope's reach fold back between the others.
    off_hz = np.arange(centres.min(), centres.max()) / per_hz
    folded = [off_hz, envelope_hz - off_hz, envelope_hz + off_hz, 2 * envelope_hz - off_hz]
    off_hz = np.abs((np.array(folded) + exact_hz / 2) % exact_hz - exact_hz / 2).min(axis=0)
    between = power[centres.min() : centres.max()][off_hz > LINE_REACH / seconds]
    sideband = max(between.max(initial=0) - NOISE_PEAK * floor, 0) / upper_peak
    if is_clock_rate(exact_hz):
        return exact_hz if sideband < CLOCK_SIDEBAND else None
    alike = sideband < CLICK_SIDEBAND and around[reach] > CLICKS_HEARD * floor
    clicks = len(harmonics) >= CLICK_HARMONICS and upper_peak > FLAT**2 * first and alike
    return exact_hz if clicks and not may_be_shell else None
