"""Made model.onnx and opinions.json. It runs only on the code of commit e2d22fe."""

import json
from dataclasses import replace
from pathlib import Path

from sound import ORDERS, TURN_HZ, cases, window

from idlerwatch.diagnosis.classifier import Classifier
from idlerwatch.diagnosis.geometry import Geometry
from idlerwatch.dsp.bands import split_bands
from idlerwatch_training import networks, train
from idlerwatch_training.examples import Example, Examples
from idlerwatch_training.presets import DEFAULT

here = Path(__file__).parent
networks.RhythmNetwork.WIDTH, networks.RhythmNetwork.CEPSTRA = 4, 4
front_end = replace(DEFAULT.front_end, uses_speed=True)
preset = replace(DEFAULT, front_end=front_end, shape=networks.Shape(multi_frequency=False))
made = (Example(window(k, n), TURN_HZ, k, n % 5 == 0) for k in ORDERS for n in range(100))
examples = Examples(made, front_end, here)
job, geometry = train.Job(here / "model.onnx", preset=preset), Geometry(bearing="6204", rpm=360)
train.build(job, examples, "pulsed noise", ~examples.held_out, 2.5, geometry=geometry)
model = Classifier(job.out)
opinions = [model.classify(w, split_bands(w), turn_hz).model_dump() for w, turn_hz in cases()]
(here / "opinions.json").write_text("[\n" + ",\n".join(map(json.dumps, opinions)) + "\n]\n")
