"""The survey's pictures.

Drawing axes takes most of Matplotlib's time, so limits are rounded to a few values, and each set
of axes is drawn once. That also makes recordings easier to compare.
"""

import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from idlerwatch import RATE_HZ
from idlerwatch.core.messages import Verdict
from idlerwatch.diagnosis.evidence import Evidence
from idlerwatch.dsp.types import Array
from idlerwatch.reports import views
from idlerwatch.storage.history_records import Spectrum

INK, MUTED, ALARM = "#1e2328", "#59626b", "#c5221f"
WIDTH_IN, HEIGHT_IN, DPI = 4, 2.25, 120
FONT_PT = 8
DRAWN_ACTIVATION_S = 1
"""Any longer, and single impacts run together."""
ACTIVATION_POINTS = 360

AxisEnds = tuple[float, float]


class Panel:
    """One picture, of one or more plots side by side."""

    def __init__(self, *plots: tuple[float, float, str, str]) -> None:
        """Each plot is its left edge, its width and the names of its axes."""
        figure = Figure((WIDTH_IN, HEIGHT_IN), DPI)
        self._canvas = FigureCanvasAgg(figure)
        self.axes = [figure.add_axes((left, 0.18, width, 0.79)) for left, width, *_ in plots]
        for axes, (*_, x_name, y_name) in zip(self.axes, plots, strict=True):
            axes.set_xlabel(x_name, size=FONT_PT, color=MUTED, labelpad=2)
            axes.set_ylabel(y_name, size=FONT_PT, color=MUTED, labelpad=2)
            axes.tick_params(labelsize=FONT_PT, colors=MUTED, length=2)
            axes.spines[:].set_color("#b4bac0")
        self._backgrounds: dict[tuple[AxisEnds, ...], Any] = {}

    def clear(self, *ends: AxisEnds) -> None:
        """Show empty axes, each from zero to its (x, y) ends."""
        for axes, (x_end, y_end) in zip(self.axes, ends, strict=True):
            axes.set(xlim=(0, x_end), ylim=(0, y_end))
        if ends not in self._backgrounds:
            self._canvas.draw()
            self._backgrounds[ends] = self._canvas.copy_from_bbox(self._canvas.figure.bbox)
        self._canvas.restore_region(self._backgrounds[ends])

    def webp(self, artists: Sequence[Artist]) -> bytes:
        for artist in artists:
            self._canvas.figure.draw_artist(artist)
            artist.remove()
        out = io.BytesIO()
        picture = Image.fromarray(np.asarray(self._canvas.buffer_rgba())).convert("RGB")
        picture.save(out, "webp", quality=50, method=2)
        return out.getvalue()


class SurveyPlots:
    def __init__(self) -> None:
        self._spectrogram = Panel((0.12, 0.85, "Seconds", "kHz"))
        self._spectrum = Panel((0.12, 0.85, "Hz", "Times the noise floor"))
        self._component = Panel((0.12, 0.17, "Weight", "kHz"), (0.34, 0.63, "Activation, s", ""))
        self._component.axes[0].set_xticks([0, 1])
        self._component.axes[1].set_yticks([])

    def spectrogram(self, sound: Array) -> bytes:
        panel, ends = self._spectrogram, (len(sound) / RATE_HZ, views.SPECTROGRAM_TOP_KHZ)
        panel.clear(ends)
        image = panel.axes[0].imshow(
            views.spectrogram_levels(sound),
            "Greys",
            aspect="auto",
            interpolation="nearest",
            origin="lower",
            extent=(0, ends[0], 0, ends[1]),
            vmin=0,
            vmax=255,
        )
        return panel.webp([image])

    def spectrum(self, evidence: Evidence, verdict: Verdict) -> bytes:
        panel, (axes,) = self._spectrum, self._spectrum.axes
        spectrum = Spectrum.of(evidence)
        rates_hz = spectrum.start_hz + spectrum.step_hz * np.arange(len(spectrum.amplitudes))
        top = _round_up(1.55 * max(4, *spectrum.amplitudes))  # the names need the top third
        panel.clear((_round_up(0.85 * rates_hz[-1]), top))
        marks = views.fault_marks(spectrum, verdict)
        colours = [ALARM if mark.suspected else MUTED for mark in marks]
        marked_hz = [mark.frequency_hz for mark in marks]
        artists: list[Artist] = [
            axes.vlines(marked_hz, 0, top, colours, "dashed", linewidth=0.7, alpha=0.7),
            *axes.plot(rates_hz, spectrum.amplitudes, color=INK, linewidth=0.7),
        ]
        for row, mark in enumerate(mark for mark in marks if mark.label):
            artists.append(
                axes.text(
                    mark.frequency_hz,
                    top * (0.94 - 0.072 * row),
                    f" {mark.label}",
                    color=ALARM if mark.suspected else MUTED,
                    size=FONT_PT - 1,
                    bbox={"color": "white", "pad": 0, "linewidth": 0, "alpha": 0.85},
                    parse_math=False,
                )
            )
        return panel.webp(artists)

    def component(self, evidence: Evidence) -> bytes:
        """Where in frequency the component lies, and when it sounds."""
        panel, (bands, time) = self._component, self._component.axes
        panel.clear((1.1, views.SPECTROGRAM_TOP_KHZ), (DRAWN_ACTIVATION_S, 1.05))
        activation = evidence.activation[-round(DRAWN_ACTIVATION_S * evidence.activation_rate_hz) :]
        starts = np.arange(0, len(activation), max(1, len(activation) // ACTIVATION_POINTS))
        peaks = np.maximum.reduceat(activation, starts)
        weights, centres_khz = _scaled(evidence.component), evidence.band_centres_hz / 1000
        times_s = starts / evidence.activation_rate_hz
        return panel.webp(
            [
                bands.fill_betweenx(centres_khz, weights, color=MUTED, linewidth=0),
                *time.plot(times_s, _scaled(peaks - peaks.min()), color=INK, linewidth=0.7),
            ]
        )


def _scaled(values: Array) -> Array:
    return values / (np.abs(values).max() or 1)


def _round_up(value: float) -> float:
    """To the next of nine round numbers in each decade."""
    decade = 10 ** math.floor(math.log10(value))
    return next(s * decade for s in (1, 1.2, 1.5, 2, 3, 4, 6, 8, 10) if s * decade >= value)
