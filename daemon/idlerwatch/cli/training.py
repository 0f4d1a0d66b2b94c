"""`simulate`, `train` and `evaluate`. Only `train` needs torch."""

import json
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from idlerwatch.cli.geometry import (
    BearingName,
    BeltSpeed,
    Orders,
    RollerDiameter,
    Rollers,
    Rpm,
    parse_geometry,
)
from idlerwatch.core.errors import UserError

if TYPE_CHECKING:
    from idlerwatch.diagnosis.geometry import Geometry

commands = typer.Typer()

DATA_HELP = "A folder with one subfolder per label, or a manifest (path,label,group,rpm,bearing)."
Seed = Annotated[int, typer.Option(min=0, max=2**32 - 1, help="The same seed repeats a run.")]


@commands.command()
def simulate(
    out_dir: Annotated[Path, typer.Argument(help="A new or empty folder.")],
    bearing: BearingName = None,
    belt_speed: BeltSpeed = None,
    roller_diameter: RollerDiameter = None,
    rpm: Rpm = None,
    orders: Orders = None,
    roller: Rollers = None,
    sites: Annotated[
        int, typer.Option(min=1, max=10_000, help="Simulated sites, each with 18 idlers.")
    ] = 50,
    seconds: Annotated[
        int, typer.Option(min=1, max=3600, help="The length of each idler's recording.")
    ] = 2,
    noise_db: Annotated[
        float, typer.Option(min=-30, max=20, help="Louder background noise, in dB.")
    ] = 0,
    seed: Seed = 0,
) -> None:
    """Write labelled recordings of simulated idlers.

    They cover 18 conditions. The default geometry is bearing 6204, 1.6 m/s and 89 mm.
    """
    from idlerwatch.diagnosis.faults import CONDITIONS
    from idlerwatch.diagnosis.geometry import PAPER_IDLER, Geometry
    from idlerwatch.simulation.dataset import MANIFEST, write_dataset
    from idlerwatch_training.progress import track

    geometry = parse_geometry(bearing, belt_speed, roller_diameter, rpm, orders, rollers=roller)
    if geometry == Geometry():
        geometry = PAPER_IDLER
    files = write_dataset(
        out_dir, geometry, sites=sites, seconds=seconds, seed=seed, noise_db=noise_db
    )
    count = sum(1 for _ in track(files, "Simulating", sites * len(CONDITIONS)))
    print(f"Wrote {count} simulated recordings of {seconds} s, listed in {out_dir / MANIFEST}.")


@commands.command()
def train(
    out: Annotated[Path, typer.Option(help="The model file to write, such as model.onnx.")],
    data: Annotated[Path | None, typer.Argument(help=DATA_HELP)] = None,
    healthy: Annotated[
        Path | None,
        typer.Option(help="Healthy recordings, to lay simulated faults over. Needs the geometry."),
    ] = None,
    bearing: BearingName = None,
    belt_speed: BeltSpeed = None,
    roller_diameter: RollerDiameter = None,
    rpm: Rpm = None,
    orders: Orders = None,
    roller: Rollers = None,
    init: Annotated[Path | None, typer.Option(help="A model to fine-tune.")] = None,
    noise: Annotated[Path | None, typer.Option(help="Recordings of noise to mix in.")] = None,
    preset: Annotated[
        Literal["default", "paper"] | None,
        typer.Option(help="`paper` trains the published network."),
    ] = None,
    epochs: Annotated[
        int | None,
        typer.Option(
            min=1, help="The most passes over the data. Default: 12, or 8000 for `paper`."
        ),
    ] = None,
    seed: Seed = 0,
    weighting: Annotated[
        Literal["A", "C", "none"] | None,
        typer.Option(
            case_sensitive=False, help="For experiments: the frequency weighting. Default: A."
        ),
    ] = None,
    hop: Annotated[
        int | None,
        typer.Option(
            min=100, max=4096, help="For experiments: samples between frames. Default: 4096."
        ),
    ] = None,
    heads: Annotated[
        Literal[1, 2, 4, 8, 16] | None,
        typer.Option(help="For experiments: attention heads. Default: 2."),
    ] = None,
    iterations: Annotated[
        int | None,
        typer.Option(min=1, max=8, help="For experiments: attention passes. Default: 1."),
    ] = None,
    multi_frequency: Annotated[
        bool | None, typer.Option(help="For experiments: the band-by-band branch. Default: on.")
    ] = None,
) -> None:
    """Train a model on labelled recordings, or on healthy ones alone.

    Run the same command again to resume an interrupted run.
    """
    if not all(map(find_spec, ("torch", "onnx", "onnxscript"))):
        raise UserError(
            'train needs the train extra: run pip install ".[train]" in a clone of idlerwatch'
        )
    if not (data or healthy):
        raise UserError("give DATA (a folder or a manifest), or --healthy DIR with the geometry")
    front_end = _given(weighting=weighting, hop=hop)
    shape = _given(heads=heads, iterations=iterations, multi_frequency=multi_frequency)
    if init and (front_end or shape):
        raise UserError("--init keeps that model's front end and network; leave out their options")
    geometry = _for_recordings(bearing, belt_speed, roller_diameter, rpm, orders, roller)

    from idlerwatch.diagnosis.classifier import Classifier

    start = Classifier(init) if init else None

    from idlerwatch_training import train as training
    from idlerwatch_training.presets import PRESETS, preset_of

    recipe = preset_of(start.card) if start else PRESETS[preset or "default"]
    if preset and PRESETS[preset].front_end.compact != recipe.front_end.compact:
        raise UserError(f"{init}: was not trained with the {preset} preset; leave out --preset")
    recipe = replace(
        recipe,
        front_end=replace(recipe.front_end, **front_end),
        shape=replace(recipe.shape, **shape),
        epochs=epochs or recipe.epochs,
    )
    training.train(training.TrainingJob(out, data, healthy, geometry, noise, start, recipe, seed))


def _for_recordings(
    bearing: str | None,
    belt_speed: float | None,
    roller_diameter: float | None,
    rpm: float | None,
    orders: str | None,
    rollers: list[str] | None,
) -> "Geometry":
    """The geometry options. Here a bearing needs no speed, since a manifest may give each one."""
    if rpm is None and belt_speed is None and roller_diameter is None and not rollers:
        at_any_speed = parse_geometry(bearing, None, None, rpm=60, orders=orders)
        return at_any_speed.model_copy(update={"rpm": None})
    return parse_geometry(bearing, belt_speed, roller_diameter, rpm, orders, rollers=rollers)


def _given(**options: object) -> dict:
    return {name: value for name, value in options.items() if value is not None}


@commands.command()
def evaluate(
    model: Annotated[Path, typer.Argument(help="A model file, or `starter` for the bundled one.")],
    data: Annotated[Path, typer.Argument(help=DATA_HELP)],
    belt_speed: BeltSpeed = None,
    roller_diameter: RollerDiameter = None,
    rpm: Rpm = None,
    bearing: BearingName = None,
    orders: Orders = None,
    roller: Rollers = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    report: Annotated[
        Path | None,
        typer.Option(help="Where to write the page. Without --json: MODEL.evaluation.html here."),
    ] = None,
) -> None:
    """Measure a model on labelled recordings, second by second."""
    from idlerwatch.diagnosis.classifier import Classifier
    from idlerwatch_training import evaluate as evaluation
    from idlerwatch_training.report import as_text, write_page

    if report and report.suffix.lower() not in (".html", ".htm"):
        raise UserError(f"{report}: the report is a web page; give a name that ends in .html")
    geometry = _for_recordings(bearing, belt_speed, roller_diameter, rpm, orders, roller)
    classifier = Classifier(None if model == Path("starter") and not model.exists() else model)
    result = evaluation.evaluate(classifier, data, geometry)
    print(json.dumps(result.summary()) if as_json else as_text(result))
    if report or not as_json:
        report = report or Path(f"{classifier.path.stem}.evaluation.html")
        write_page(result, classifier, report)
        typer.echo(f"Confusion matrix and attention maps: {report}", err=True)
    for failure in result.failures:
        typer.echo(f"idlerwatch: {failure}", err=True)
    if result.failures:
        raise typer.Exit(1)
