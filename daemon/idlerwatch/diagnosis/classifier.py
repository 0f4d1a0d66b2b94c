"""The classifier witness: a model file, checked as it loads, and run in ONNX Runtime."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from pydantic import BaseModel

from idlerwatch import RATE_HZ
from idlerwatch.core.errors import UserError
from idlerwatch.core.messages import ModelOpinion
from idlerwatch.diagnosis.geometry import Geometry
from idlerwatch.dsp.bands import Bands, split_bands
from idlerwatch.dsp.features import FrontEnd, features
from idlerwatch.dsp.types import Array

STARTER = Path(__file__).with_name("starter.onnx")
FORMAT = 1
CARD_KEY = "idlerwatch"
MAX_MODEL_BYTES = 200_000_000
BLANK_DIGEST = "0" * 64

UNFAMILIAR = "unfamiliar"
"""The label of training sound that is no idler's. It is never reported; it withdraws trust."""
MAX_UNFAMILIAR = 0.05
"""Silence costs less than a false alarm, so a small chance of foreign sound is enough."""


class ModelCard(BaseModel):
    """The metadata of a model file."""

    format: int = FORMAT
    labels: list[str]
    front_end: FrontEnd
    network: dict[str, Any]
    trained_on: str
    geometry: Geometry | None = None
    """What faults were simulated for, in a model made from healthy recordings."""
    reference: list[float] = []
    """The probabilities that training got for `probe`."""
    sha256: str = BLANK_DIGEST
    """Of the whole file, with this field blank."""


def probe(front_end: FrontEnd) -> dict[str, Array]:
    """The features of a fixed noise. NumPy keeps `RandomState` the same in every release."""
    window = np.random.RandomState(0).normal(0, 0.02, RATE_HZ).astype(np.float32)
    return features(front_end, window, split_bands(window), 6.0)


def open_session(model: bytes) -> onnxruntime.InferenceSession:
    """One thread that never spins: a model this small gains nothing from more."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class Classifier:
    """Stateless, so every Monitor can share one. Without a path it is the starter model."""

    def __init__(self, path: Path | None = None) -> None:
        self.path = path = path or STARTER
        if not path.is_file():
            raise UserError(f"{path}: no such model file")
        if path.stat().st_size > MAX_MODEL_BYTES:
            raise UserError(f"{path}: too large to be an idlerwatch model")
        model = path.read_bytes()
        damaged = f"{path}: damaged, or not an idlerwatch model; copy or train it again"
        try:
            self._session = open_session(model)
            card = json.loads(self._session.get_modelmeta().custom_metadata_map[CARD_KEY])
            newer = card["format"] > FORMAT
            if not newer:
                self.card = ModelCard.model_validate(card)
        except Exception as error:  # ONNX Runtime's errors share no narrower base class
            raise UserError(damaged) from error
        if newer:
            raise UserError(f"{path}: made by a newer idlerwatch; upgrade this one to use it")
        blanked = model.replace(self.card.sha256.encode(), BLANK_DIGEST.encode(), 1)
        if hashlib.sha256(blanked).hexdigest() != self.card.sha256:
            raise UserError(damaged)
        (heard,) = self.run(probe(self.card.front_end), "probabilities")
        if not np.allclose(heard, self.card.reference, rtol=0.02, atol=1e-20):
            raise UserError(
                f"{path}: gives other results here than where it was trained; train it again "
                "with this version of idlerwatch"
            )
        self._named = np.array([label != UNFAMILIAR for label in self.card.labels])
        self.labels = [label for label in self.card.labels if label != UNFAMILIAR]

    def run(self, inputs: dict[str, Array], *outputs: str) -> list[Array]:
        """Any of `probabilities`, `strangeness` and `attention`, for one window's features."""
        batch = {name: value[None] for name, value in inputs.items()}
        return [value[0] for value in self._session.run(outputs, batch)]

    def labeller(self, geometries: Sequence[Geometry]) -> "Labeller":
        """A labeller for one conveyor, with one geometry for each of its microphones."""
        return Labeller(self, geometries)

    def classify(self, window: Array, bands: Bands, turn_hz: float | None) -> ModelOpinion:
        """Label one second of sound. `turn_hz` may be a few percent off, or unknown."""
        inputs = features(self.card.front_end, window, bands, turn_hz)
        probabilities, strangeness = self.run(inputs, "probabilities", "strangeness")
        named = np.nan_to_num(probabilities[self._named])
        best = int(named.argmax())
        return ModelOpinion(
            label=self.labels[best],
            confidence=round(float(named[best]), 3),
            trusted=bool(strangeness <= 1 and named.sum() >= 1 - MAX_UNFAMILIAR),
        )


class Labeller:
    """Labels the microphones of one conveyor together, second by second."""

    def __init__(self, classifier: Classifier, geometries: Sequence[Geometry]) -> None:
        self._classifier = classifier
        self._turns_hz = [geometry.turn_hz for geometry in geometries]

    def label(
        self, rows: Array, windows: Array, bands: Bands, speed_ratio: float = 1.0
    ) -> list[ModelOpinion]:
        """An opinion for each microphone in `rows`, from its row of (len(rows), RATE_HZ) `windows`.

        `bands` is `split_bands(windows)`. `speed_ratio` is the present over the configured speed.
        """
        opinions = []
        for row, window, density, power in zip(
            rows, windows, bands.density, bands.power, strict=True
        ):
            turn_hz = self._turns_hz[row]
            turn_hz = turn_hz * speed_ratio if turn_hz else None
            opinions.append(self._classifier.classify(window, Bands(density, power), turn_hz))
        return opinions

    def forget(self, row: int) -> None:
        """Drop what this microphone has heard: after a gap, a stop or a replaced roller."""
