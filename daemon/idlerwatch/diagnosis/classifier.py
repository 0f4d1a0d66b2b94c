"""The classifier: a model file, checked as it loads, and run in ONNX Runtime."""

import hashlib
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from pydantic import BaseModel

from idlerwatch import RATE_HZ
from idlerwatch.core.errors import UserError
from idlerwatch.core.messages import ModelOpinion
from idlerwatch.diagnosis.classifier_inputs import Format1InputMaker, InputMaker, Inputs
from idlerwatch.diagnosis.faults import fault_of
from idlerwatch.diagnosis.geometry import PAPER_IDLER, Geometry
from idlerwatch.dsp.bands import Bands, split_bands
from idlerwatch.dsp.features import FrontEnd
from idlerwatch.dsp.types import Array

STARTER = Path(__file__).with_name("starter.onnx")
FORMAT = 2
CARD_KEY = "idlerwatch"
MAX_MODEL_BYTES = 200_000_000
"""Dozens of times the largest model that `train` makes. The file is read into memory whole."""
BLANK_DIGEST = "0" * 64

UNFAMILIAR = "unfamiliar"
"""The label of training sound that is no idler's. It is never reported; it withdraws trust."""
UNIDENTIFIED = "unidentified"
"""The label of a bearing that knocks at none of the rates that its geometry gives."""
MIN_SUPPORT = 0.8
"""A label is trusted when this much probability is behind it, on grounds that carry over."""
FORMAT_1_MAX_UNFAMILIAR, FORMAT_1_MIN_CONFIDENCE = 0.05, 0.7
"""The rule of trust that format 1 models were trained and evaluated under."""
SAME_ORDERS, SAME_SIZE, SIMILAR_SPEED = 0.02, 0.05, 0.15
"""Shares within which makers' designs differ, and within which a belt sounds much the same."""


class ModelCard(BaseModel):
    """The metadata of a model file."""

    format: int = FORMAT
    labels: list[str]
    front_end: FrontEnd
    network: dict[str, Any]
    trained_on: str
    geometry: Geometry | None = None
    """What faults were simulated for, in a model made from healthy recordings."""
    bearing_heard: Geometry | None = None
    """The geometry of a model's labelled recordings, if they all had the same bearing."""
    uses_bearing: bool = True
    """False if no recording that it learned from had a bearing."""
    turns_hz: tuple[float, float] | None = None
    """The slowest and fastest of the recordings that faults were simulated over."""
    reference: list[float] = []
    """The probabilities that training got for `probe`."""
    sha256: str = BLANK_DIGEST
    """Of the whole file, with this field blank."""

    def usable_part_of(self, geometry: Geometry) -> Geometry:
        """`geometry` without the speed or the bearing, if the model was trained without it.

        Inputs that were always blank in training would be misread, and with confidence.
        """
        if not (self.front_end.uses_speed and geometry.turn_hz):
            return Geometry()
        return (
            geometry if self.uses_bearing else Geometry.model_construct(rpm=60 * geometry.turn_hz)
        )

    def suits(self, geometry: Geometry) -> bool:
        """False if `geometry` is known to be another bearing or speed than the model is for."""
        own = self.geometry or self.bearing_heard
        if not own or not geometry.turn_hz:
            return True
        if self.geometry and own.turn_hz:
            slowest_hz, fastest_hz = self.turns_hz or (own.turn_hz, own.turn_hz)
            turns_hz = [roller.turn_hz for roller in geometry.roller_types()]
            low_hz, high_hz = slowest_hz / (1 + SIMILAR_SPEED), fastest_hz * (1 + SIMILAR_SPEED)
            if not any(low_hz <= turn_hz <= high_hz for turn_hz in turns_hz):
                return False
        return not geometry.part_orders() or _share_a_bearing(own, geometry)


def _share_a_bearing(first: Geometry, second: Geometry) -> bool:
    for one in first.rollers or [first]:
        for other in second.rollers or [second]:
            same_size = not (one.bearing and other.bearing) or math.isclose(
                one.bearing.pitch_diameter_mm, other.bearing.pitch_diameter_mm, rel_tol=SAME_SIZE
            )
            if same_size and any(
                all(math.isclose(a[part], b[part], rel_tol=SAME_ORDERS) for part in a.keys() & b)
                for a in one.designs()
                for b in other.designs()
            ):
                return True
    return False


def probe(front_end: FrontEnd, model_format: int = FORMAT) -> Inputs:
    """The inputs for one window of a fixed noise. NumPy keeps `RandomState` the same for ever."""
    window = np.random.RandomState(0).normal(0, 0.02, (1, RATE_HZ)).astype(np.float32)
    if model_format == 1:
        maker: InputMaker = Format1InputMaker(front_end, [Geometry(rpm=360)])
    else:
        maker = InputMaker(front_end, [PAPER_IDLER])
    return maker.inputs(np.zeros(1, int), window, split_bands(window))


def open_session(model: bytes) -> onnxruntime.InferenceSession:
    """One thread that never spins: a model this small gains nothing from more."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


class Classifier:
    """Stateless, so every conveyor can share one. Without a path it is the starter model."""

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
        (heard,) = self.run(probe(self.card.front_end, self.card.format), "probabilities")
        if not np.allclose(heard[0], self.card.reference, rtol=0.02, atol=1e-20):
            raise UserError(
                f"{path}: does not give the results that it gave in training; train it again "
                "with this version of idlerwatch"
            )
        self.labels = [label for label in self.card.labels if label != UNFAMILIAR]

    def run(self, inputs: Inputs, *outputs: str) -> list[Array]:
        """Outputs of the network by name, such as `probabilities` or `attention`, for a batch."""
        if self.card.format > 1:
            return self._session.run(outputs, inputs)
        rows = range(len(inputs["timbre"]))  # format 1 takes one window at a time
        each = [self._session.run(outputs, {k: v[[n]] for k, v in inputs.items()}) for n in rows]
        return [np.concatenate(values) for values in zip(*each, strict=True)]

    def input_maker(self, geometries: Sequence[Geometry]) -> InputMaker:
        if self.card.format == 1:
            return Format1InputMaker(self.card.front_end, geometries)
        return InputMaker(self.card.front_end, list(map(self.card.usable_part_of, geometries)))

    def labeller(self, geometries: Sequence[Geometry]) -> "Labeller":
        """A labeller for one conveyor, with one geometry for each of its microphones."""
        return Labeller(self, geometries)


class Labeller:
    """Labels the microphones of one conveyor together, second by second."""

    def __init__(self, classifier: Classifier, geometries: Sequence[Geometry]) -> None:
        self._classifier, card = classifier, classifier.card
        self._maker = classifier.input_maker(geometries)
        faults = [fault_of(label) for label in card.labels]
        self._same_fault = np.array([[a == b for a in faults] for b in faults], np.float32)
        self._reported = np.array([label != UNFAMILIAR for label in card.labels])
        self._suited = np.array([card.suits(geometry) for geometry in geometries], bool)

    def label(
        self, rows: Array, windows: Array, bands: Bands, speed_ratio: float = 1.0
    ) -> list[ModelOpinion]:
        """An opinion for each microphone in `rows`, from its row of (len(rows), RATE_HZ) `windows`.

        `bands` is `split_bands(windows)`. `speed_ratio` is the present over the configured speed.
        A row may come several times, for consecutive seconds of a recording.
        """
        if not len(rows):
            return []
        return self.label_features(rows, self.features(windows, bands), speed_ratio)

    def features(self, windows: Array, bands: Bands) -> Inputs:
        """The part of `label` that needs only the windows, and so can be done ahead."""
        return self._maker.features(windows, bands)

    def label_features(
        self, rows: Array, features: Inputs, speed_ratio: float
    ) -> list[ModelOpinion]:
        """The rest of `label`."""
        inputs = self._maker.complete(rows, features, speed_ratio)
        decide = self._decide_format_1 if self._classifier.card.format == 1 else self._decide
        best, confidence, trusted = decide(inputs)
        trusted &= self._suited[rows]
        labels = self._classifier.card.labels
        return [
            ModelOpinion(label=labels[index], confidence=round(share, 3), trusted=trust)
            for index, share, trust in zip(
                best.tolist(), confidence.tolist(), trusted.tolist(), strict=True
            )
        ]

    def _decide(self, inputs: Inputs) -> tuple[Array, Array, Array]:
        """The likeliest label of the likeliest fault, that fault's probability, and trust."""
        probabilities, support = self._classifier.run(inputs, "probabilities", "support")
        probabilities = np.where(self._reported & (probabilities > 0), probabilities, 0)
        by_fault = probabilities @ self._same_fault
        ranks = by_fault + 1e-3 * probabilities  # a label's own share only breaks the tie
        best = np.where(self._reported, ranks, -1).argmax(axis=1)
        chosen = np.arange(len(best)), best
        trusted = (support @ self._same_fault)[chosen] >= MIN_SUPPORT
        return best, by_fault[chosen].clip(max=1), trusted

    def _decide_format_1(self, inputs: Inputs) -> tuple[Array, Array, Array]:
        probabilities, strangeness = self._classifier.run(inputs, "probabilities", "strangeness")
        probabilities = np.nan_to_num(probabilities) * self._reported
        best = np.where(self._reported, probabilities, -1).argmax(axis=1)
        confidence = probabilities.max(axis=1)
        familiar = (strangeness <= 1) & (probabilities.sum(axis=1) >= 1 - FORMAT_1_MAX_UNFAMILIAR)
        return best, confidence, familiar & (confidence >= FORMAT_1_MIN_CONFIDENCE)

    def forget(self, row: int) -> None:
        """Drop what this microphone has heard: after a gap, a stop or a replaced roller."""
        self._maker.forget(row)
