"""What each part of the default network adds.

python -m benchmarks.classifier_ablation [DATA_DIR] [--only SET] [--clips 20000]

`rhythm` trains the starter's rhythm expert with and without attention among its combs. The other
sets are those of benchmarks.classifier, with each of the two learning experts alone.
"""

import argparse
import tempfile
from collections import defaultdict
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from sklearn.metrics import balanced_accuracy_score

from benchmarks.classifier import SETS, folds_of
from benchmarks.classifier_rigs import KINDS, ORDERS, kind_of, rig_recordings
from idlerwatch.audio.decode import duration_s
from idlerwatch.diagnosis.classifier import MIN_SUPPORT
from idlerwatch_training import starter
from idlerwatch_training.attention import DSA
from idlerwatch_training.examples import Augmentation, Examples, from_recordings
from idlerwatch_training.labels import HEALTHY, comb_of
from idlerwatch_training.rhythm_expert import RHYTHMS
from idlerwatch_training.train import TrainingJob, fit, untrained_model

FRONT_END = starter.PRESET.front_end
SEEDS = (0, 1)


def examples_of(recordings, folder, augment=False):
    seconds = {each: duration_s(each.path) for each in recordings}
    made = from_recordings(seconds, set(), Augmentation(augment, vary_held_out=False), seed=0)
    return Examples(chain.from_iterable(made), FRONT_END, folder)


def tensors(examples, rows):
    inputs = {name: torch.from_numpy(value) for name, value in examples.inputs(rows).items()}
    return inputs, np.array(examples.labels)[examples.targets[rows]]


def rhythm(examples, data, folder):
    """How often the expert is sure of the right comb, and how often of a wrong one."""
    tests = {"simulated": tensors(examples, np.flatnonzero(examples.held_out))}
    if data:
        recordings = [each for rig in ORDERS for each in rig_recordings(data, rig)]
        real = examples_of([each for each in recordings if kind_of(each) == KINDS[0]], folder)
        tests["real race faults that knock"] = tensors(real, np.arange(len(real.targets)))
    print("| Rhythm expert | Sound | Sure and right | Sure and wrong |\n|---|---|---|---|")
    for attention in (True, False):
        shares = defaultdict(list)
        for seed in SEEDS:
            job = TrainingJob(folder / "model.onnx", preset=starter.PRESET, seed=seed)
            expert = starter.train_rhythm_expert(examples, job, attention).eval()
            for name, (inputs, labels) in tests.items():
                sureness, best = expert(inputs).logits[:, 0].softmax(1).max(1)
                right = best.numpy() == [RHYTHMS.index(comb_of(k) or HEALTHY) for k in labels]
                sure = sureness.detach().numpy() >= MIN_SUPPORT
                shares[name].append([np.mean(sure & right), np.mean(sure & ~right)])
        for name, by_seed in shares.items():
            right, wrong = (", ".join(f"{x:.1%}" for x in each) for each in np.transpose(by_seed))
            print(
                f"| {'With' if attention else 'Without'} attention | {name} | {right} | {wrong} |"
            )


def experts(name, folds, folder):
    """Each expert alone, trained from scratch. Without attention, all frames count alike."""
    truth, answers = [], defaultdict(list)
    for learn, test in folds:
        examples, unseen = examples_of(learn, folder, augment=True), examples_of(test, folder)
        inputs, labels = tensors(unseen, np.arange(len(unseen.targets)))
        truth += list(labels)
        for title, attention in (("deep", True), ("deep without attention", False)):
            job = TrainingJob(folder / "model.onnx")
            job = replace(job, preset=replace(job.preset, front_end=FRONT_END, pretrained=False))
            model = untrained_model(examples, job)
            for block in model.modules():
                if isinstance(block, DSA) and not attention:
                    block.w_qk.requires_grad_(False).zero_()
            fit(model, examples, job)
            job.checkpoint.unlink()
            deep, linear = model.eval().network(inputs).logits.argmax(2).T
            answers[title] += [examples.labels[index] for index in deep]
        answers["linear"] += [examples.labels[index] for index in linear]
    scores = (
        f"{k} {balanced_accuracy_score(truth, predicted):.1%}" for k, predicted in answers.items()
    )
    print(f"| {name} | {' | '.join(scores)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--only", choices=("rhythm", *SETS), action="append")
    parser.add_argument("--clips", type=int, default=starter.CLIPS)
    arguments = parser.parse_args()
    for name in arguments.only or ("rhythm", *(SETS if arguments.data else SETS[:1])):
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            if name == "rhythm":
                rhythm(starter.simulated_examples(arguments.clips, folder), arguments.data, folder)
            else:
                experts(name, folds_of(name, arguments.data, folder), folder)


if __name__ == "__main__":
    main()
