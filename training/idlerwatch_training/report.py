"""An evaluation as text, and as one self-contained page."""

import base64
import io
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from idlerwatch.core.files import replacing
from idlerwatch.diagnosis.classifier import UNFAMILIAR, UNIDENTIFIED, Classifier
from idlerwatch.diagnosis.faults import CONDITIONS
from idlerwatch.dsp.bands import split_bands
from idlerwatch.dsp.spectrogram import PAPER_HOP, weighted_stft
from idlerwatch.dsp.types import Array
from idlerwatch.reports.templates import templates_in
from idlerwatch_training.evaluate import Evaluation, LabelledWindow
from idlerwatch_training.recordings import usable_windows

FIGURE_TITLES = {
    "accuracy": "Accuracy, trusted or not",
    "balanced_accuracy": "Balanced accuracy",
    "trusted_share": "Windows trusted",
    "trusted_right": "Trusted and right",
    "trusted_wrong": "Trusted and wrong",
    "healthy_false_positive_rate": "Healthy, labelled as a fault",
    "trusted_false_positive_rate": "Healthy, trusted as a fault",
    "trusted_healthy_rate": "Healthy, trusted as healthy",
    "calibration_error": "Calibration error",
}
MEANINGS = {code: meaning.description for code, meaning in CONDITIONS.items()} | {
    UNIDENTIFIED: "knocking, at no rate that the geometry explains",
    UNFAMILIAR: "not an idler's sound; the model should mark it untrusted",
}
MAX_CONFUSIONS, MAX_PICTURED = 10, 4


def _percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.1%}"


def as_text(result: Evaluation) -> str:
    summary = result.summary()
    width = max(map(len, [*result.labels, "Label"]))
    lines = [f"{'Label':{width}}  Precision  Recall  Trusted  Windows"]
    for label, row in summary["classes"].items():
        precision, recall, trusted = (_percent(row[k]) for k in ("precision", "recall", "trusted"))
        lines.append(
            f"{label:{width}}  {precision:>9}  {recall:>6}  {trusted:>7}  {row['windows']:>7}"
        )
    lines.append("")
    lines += [f"{title:31}{_percent(summary[key]):>7}" for key, title in FIGURE_TITLES.items()]
    return "\n".join(lines)


def write_page(result: Evaluation, classifier: Classifier, out: Path) -> None:
    confusions = result.confusions()[:MAX_CONFUSIONS]
    wrong = [(each.truth, each.answer) for each in confusions]
    right = [(truth, answer) for truth, answer in result.examples if truth == answer]
    pictured = [result.examples[key] for key in wrong[:MAX_PICTURED] + right[:MAX_PICTURED]]
    templates = templates_in(Path(__file__).parent)
    templates.filters["percent"] = _percent
    page = templates.get_template("report.html").render(
        result=result,
        summary=result.summary(),
        model=classifier,
        data=result.data.resolve(),
        date=datetime.now().astimezone(),
        figures=FIGURE_TITLES,
        meanings=MEANINGS,
        confusions=confusions,
        examples=[_example(window, classifier) for window in pictured],
    )
    with replacing(out) as partial:
        partial.write_text(page, encoding="utf-8", errors="replace")


def _example(window: LabelledWindow, classifier: Classifier) -> dict[str, Any]:
    sound = next(islice(usable_windows(window.recording.path), window.second, None))[None]
    maker = classifier.input_maker([window.recording.geometry])
    inputs = maker.inputs(np.zeros(1, int), sound, split_bands(sound))
    (attention,) = classifier.run(inputs, "attention")
    weighting = classifier.card.front_end.weighting
    magnitudes = weighted_stft(sound[0], hop=PAPER_HOP, weighting=weighting)
    pictures = {"Spectrogram, 0 to 22 kHz": _png(np.log(magnitudes.T[::-1] + 1e-9))}
    pictures |= {f"Head {n}": _png(np.sqrt(head)) for n, head in enumerate(attention[0], 1)}
    return {**window._asdict(), "pictures": pictures}


def _png(values: Array) -> str:
    """A grey picture of (rows, columns) values, darker for more, in base 64."""
    shades = np.interp(values, np.quantile(values, [0.05, 0.999]), [255, 0]).astype(np.uint8)
    file = io.BytesIO()
    Image.fromarray(shades).save(file, "png")
    return base64.b64encode(file.getvalue()).decode()
