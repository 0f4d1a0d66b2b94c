"""From torch to one ONNX file and back. A file is replaced only by a whole, checked one."""

import hashlib
import logging
import warnings
from dataclasses import asdict
from pathlib import Path

import onnx
import torch

from idlerwatch.core.files import replacing
from idlerwatch.diagnosis.classifier import BLANK_DIGEST, CARD_KEY, Classifier, ModelCard, probe
from idlerwatch.diagnosis.geometry import Geometry
from idlerwatch_training.networks import Model


def export(
    model: Model, labels: list[str], out: Path, trained_on: str, geometry: Geometry | None = None
) -> None:
    model = model.cpu().eval()
    inputs = {name: torch.tensor(value[None]) for name, value in probe(model.front_end).items()}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            model,
            kwargs={"inputs": inputs},
            input_names=list(inputs),
            output_names=["probabilities", "strangeness", "attention"],
            optimize=False,  # keeps each weight under its name, for `load_weights`
            verbose=False,
        )
        reference = model(inputs)[0][0].tolist()
    assert program
    proto = program.model_proto
    graph = proto.graph
    for part in (graph, *graph.node, *graph.value_info, *graph.input, *graph.output):
        del part.metadata_props[:]  # stack traces, with the paths of this machine
    card = ModelCard(
        labels=labels,
        front_end=model.front_end,
        network=asdict(model.shape),
        trained_on=trained_on,
        geometry=geometry,
        reference=reference,
    )
    onnx.helper.set_model_props(proto, {CARD_KEY: card.model_dump_json()})
    blank = proto.SerializeToString()
    digest = hashlib.sha256(blank).hexdigest()
    with replacing(out) as partial:
        partial.write_bytes(blank.replace(BLANK_DIGEST.encode(), digest.encode(), 1))
        Classifier(partial)


def load_weights(model: Model, labels: list[str], source: Classifier) -> None:
    """Start from a model file's weights. Labels that it shares keep their row of the last layer."""
    saved = {
        tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor))
        for tensor in onnx.load(source.path).graph.initializer
    }
    known = source.card.labels
    for name, value in model.state_dict().items():
        if "head." in name:
            for row, label in enumerate(labels):
                if label in known:
                    value[row] = saved[name][known.index(label)]
        elif name.startswith("network.") and name in saved:
            value.copy_(saved[name])
