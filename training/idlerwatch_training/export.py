"""From torch to one ONNX file and back. A file is replaced only by a whole, checked one."""

import hashlib
import logging
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any

import onnx
import torch

from idlerwatch.core.files import replacing
from idlerwatch.diagnosis.classifier import BLANK_DIGEST, CARD_KEY, Classifier, ModelCard, probe
from idlerwatch_training.model import Model


def export(model: Model, labels: list[str], out: Path, trained_on: str, **facts: Any) -> None:
    """Write a model that takes any number of windows at once. `facts` are more of its card."""
    model = model.cpu().eval()
    # With one window for an example, the exporter would fix the batch at one.
    inputs = {name: torch.tensor(one.repeat(2, 0)) for name, one in probe(model.front_end).items()}
    batch = torch.export.Dim("batch")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            model,
            kwargs={"inputs": inputs},
            input_names=list(inputs),
            output_names=["probabilities", "support", "attention"],
            dynamic_shapes={"inputs": {name: {0: batch} for name in inputs}},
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
        reference=reference,
        **facts,
    )
    onnx.helper.set_model_props(proto, {CARD_KEY: card.model_dump_json()})
    blank = proto.SerializeToString()
    digest = hashlib.sha256(blank).hexdigest()
    with replacing(out) as partial:
        partial.write_bytes(blank.replace(BLANK_DIGEST.encode(), digest.encode(), 1))
        Classifier(partial)


def load_weights(
    model: Model, labels: list[str], source: Classifier, part: str = "network."
) -> None:
    """Take the weights whose names start with `part` from a model file.

    Labels that it shares keep their row of the last layer. The linear expert is fitted afresh.
    """
    saved = {
        tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor))
        for tensor in onnx.load(source.path).graph.initializer
    }
    known = source.card.labels
    for name, value in model.state_dict().items():
        if not name.startswith(part) or name not in saved or ".linear." in name:
            continue
        if "head." not in name:
            value.copy_(saved[name])
            continue
        for row, label in enumerate(labels):
            if label in known:
                value[row] = saved[name][known.index(label)]
