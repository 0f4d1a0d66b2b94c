"""The manual's examples work, and it names only what the product has."""

import json
import re
import shlex
import tomllib
from pathlib import Path

import pytest
import typer.main
from typer.testing import CliRunner

from idlerwatch.cli import app
from idlerwatch.outputs.topics import State
from idlerwatch.service.config import config_schema

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
MANUAL = "\n".join(page.read_text() for page in PAGES)


def examples(language, text=MANUAL):
    return re.findall(rf"```{language}\n(.*?)```", text, re.S)


def commands_in(text):
    """The arguments of each `idlerwatch ...` line that a reader would type."""
    lines = re.findall(r"^ *(?:sudo (?:-u \w+ )?)?idlerwatch ([a-z]+(?: [^.\n].*)?)$", text, re.M)
    return [shlex.split(line) for line in lines if re.search(r"--|^\w+$", line)]


def configuration_keys():
    schema = config_schema()
    tables = [schema, *schema["$defs"].values()]
    return {key for table in tables for key in table.get("properties", ())}


def keys_in(value):
    if isinstance(value, list):
        return set().union(*map(keys_in, value))
    if isinstance(value, dict):
        return set(value) | keys_in([each for key, each in value.items() if key != "orders"])
    return set()


def test_the_readmes_first_recording_alarms(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for arguments in commands_in((ROOT / "README.md").read_text()):
        result = CliRunner().invoke(app, arguments)
        assert result.exit_code == 0, result.output
    assert re.search(r"alarm +outer_race", result.output)


def test_the_library_examples_run(capsys):
    for example in examples("python", (ROOT / "docs/library.md").read_text()):
        exec(example, {})
    printed = capsys.readouterr().out
    assert "alarm outer_race" in printed and "[('inner_race', 19.5)]" in printed


def test_example_commands_use_only_real_options():
    commands = typer.main.get_command(app).commands
    assert len(commands_in(MANUAL)) > 20
    for name, *arguments in commands_in(MANUAL):
        options = {option for parameter in commands[name].params for option in parameter.opts}
        assert {each for each in arguments if each.startswith("--")} <= options, name


def test_example_configurations_use_only_real_keys():
    assert keys_in([tomllib.loads(each) for each in examples("toml")]) <= configuration_keys()


def test_every_configuration_key_is_described():
    assert not {
        key for key in configuration_keys() if not re.search(rf"[`\[. ]{key}[`\] ]", MANUAL)
    }


def test_the_example_state_has_every_field():
    [example] = examples("json", (ROOT / "docs/scada.md").read_text())
    assert json.loads(example).keys() == State.model_validate_json(example).model_dump().keys()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings}
