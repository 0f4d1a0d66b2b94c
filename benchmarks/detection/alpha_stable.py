"""The second paper's simulation: its two methods, and `analyze --frequency 12`."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from scipy.io import wavfile

from benchmarks.detection.common import parser_for, start, table
from idlerwatch.diagnosis.geometry import Geometry
from idlerwatch.dsp.nmf import beta_hals, multiplicative
from idlerwatch.dsp.separation import separate
from idlerwatch.dsp.stable import alpha_stable, impulses
from idlerwatch.recordings.analysis import Analyzer

RATE_HZ, SECONDS, FAULT_HZ = 25_000, 2, 12
ALPHAS = [round(2 - 0.01 * step, 2) for step in range(21)] + [1.75, 1.7, 1.65, 1.6]
SIGMAS = [0.4, 0.7, 1.0, 1.3, 2.6]
METHODS = ["Multiplicative NMF", "beta-HALS", "idlerwatch"]
RUNS, PAPER_RUNS, PAPER_NOISE_RUNS = 60, 10, 24


@cache
def analyzer():
    return Analyzer(Geometry(frequency_hz=FAULT_HZ))


def signal(alpha, sigma, seed):
    """Sigma 0 stands for noise alone."""
    rng = np.random.default_rng([seed, round(100 * alpha), round(10 * sigma)])
    noise = alpha_stable(alpha, sigma or 1, SECONDS * RATE_HZ, rng)
    return noise + (impulses(SECONDS, RATE_HZ, delay_s=rng.random()) if sigma else 0)


def paper_envsi(alpha, sigma, seeds):
    return [
        [
            separate(signal(alpha, sigma, seed), RATE_HZ, FAULT_HZ, factorise=nmf)[1]
            for seed in seeds
        ]
        for nmf in (multiplicative, beta_hals)
    ]


def our_rate(alpha, sigma, seeds):
    found = 0
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "signal.wav")
        for seed in seeds:
            sound = signal(alpha, sigma, seed)
            wavfile.write(path, RATE_HZ, (0.9 * sound / np.abs(sound).max()).astype(np.float32))
            analysis, *_ = analyzer().analyze(path)
            found += analysis.verdict.fault == "periodic"
    return found / len(seeds)


def main(run):
    print("## Impulses in alpha-stable noise (simulated)\n")
    cells = [(alpha, sigma) for sigma in SIGMAS for alpha in ALPHAS]
    null = run.map(paper_envsi, [(alpha, 0, run.seeds(PAPER_NOISE_RUNS, 0)) for alpha in ALPHAS])
    thresholds = np.quantile(np.hstack(null), 0.99, axis=1)
    scores = np.array(run.map(paper_envsi, [(*cell, run.seeds(PAPER_RUNS, 1)) for cell in cells]))
    paper = (scores > thresholds[:, None]).mean(axis=2).T
    ours = run.map(our_rate, [(*cell, run.seeds(RUNS, 1)) for cell in cells])
    false = np.mean(run.map(our_rate, [(alpha, 0, run.seeds(RUNS, 0)) for alpha in ALPHAS]))
    rates = np.vstack([paper, ours]).reshape(len(METHODS), len(SIGMAS), len(ALPHAS))

    table(
        ["Mean (worst alpha)", *(f"Sigma {sigma}" for sigma in SIGMAS), "Noise alone"],
        [
            [name, *(f"{row.mean():.0%} ({row.min():.0%})" for row in method), f"{share:.1%}"]
            for name, method, share in zip(METHODS, rates, (0.01, 0.01, false), strict=True)
        ],
    )
    figure = Figure(figsize=(12, 3.2), layout="constrained")
    for axes, sigma, at_sigma in zip(
        figure.subplots(1, len(SIGMAS), sharey=True), SIGMAS, rates.swapaxes(0, 1), strict=True
    ):
        axes.plot(ALPHAS, 100 * at_sigma.T, ".-", label=METHODS)
        axes.set(title=f"sigma {sigma}", xlabel="alpha", xlim=(2.01, 1.59), ylim=(-3, 103))
    figure.axes[0].set_ylabel("Detected (%), simulated")
    figure.axes[0].legend(loc="lower left")
    figure.savefig(run.figures / "alpha-stable.png", dpi=80)


if __name__ == "__main__":
    main(start(parser_for(__doc__).parse_args()))
