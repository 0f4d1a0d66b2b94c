"""The files in deploy/. try_installer.sh tries the installer itself, in a fresh Debian."""

import json
import re
import shutil
import subprocess
import tomllib
from pathlib import Path

import jsonschema
import pytest
from packaging.markers import default_environment
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from idlerwatch.service.config import load_config, load_hub_config

ROOT = Path(__file__).parents[1]
DEPLOY = ROOT / "deploy"


def example(name, folder, options):
    text = (DEPLOY / name).read_text()
    if options:
        text = re.sub(r"^#(?=\S)", "", text, flags=re.MULTILINE).replace('"mqtt://', '"mqtts://')
    shutil.copy(DEPLOY / "idlers.csv", folder)
    (folder / name).write_text(text)
    schema = json.loads((ROOT / "docs/schemas/configuration.json").read_text())
    jsonschema.validate(tomllib.loads(text), schema)
    return folder / name


def test_the_installed_example_assumes_no_geometry_and_asks_for_a_password(tmp_path):
    config = load_config(example("site.toml", tmp_path, options=False))
    assert not any(m.geometry.roller_types() for m in config.conveyor[0].layout().microphones)
    assert config.web.password_file == tmp_path / "web-password"


def test_the_examples_options_work_together(tmp_path):
    config = load_config(example("site.toml", tmp_path, options=True))
    assert [idler.position_m for idler in config.idlers().values()] == [63, 69, 75, 81, 270]
    assert config.sparkplug


@pytest.mark.parametrize("options", [False, True])
def test_the_example_hub_fits_beside_the_example_daemon(tmp_path, options):
    hub = load_hub_config(example("hub.toml", tmp_path, options))
    daemon = load_config(example("site.toml", tmp_path, options))
    assert hub.site == daemon.site
    assert hub.data_dir != daemon.data_dir
    assert hub.web.endpoint() != daemon.web.endpoint()


@pytest.mark.parametrize("python", ["3.11", "3.12", "3.13"])
def test_the_lock_file_satisfies_the_package(python):
    """After a change to the dependencies, run `make lock`."""
    lock = (DEPLOY / "requirements.lock").read_text()
    assert "://" not in lock
    system = default_environment() | {
        "python_version": python,
        "python_full_version": f"{python}.2",
    }
    pinned = {}
    for line in re.findall(r"^(\w.*) \\\n +--hash=", lock, re.MULTILINE):
        pin = Requirement(line)
        if not pin.marker or pin.marker.evaluate(system):
            pinned[pin.name] = str(pin.specifier).removeprefix("==")
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    for needed in map(Requirement, project["dependencies"]):
        assert pinned[canonicalize_name(needed.name)] in needed.specifier


def test_the_scripts_pass_shellcheck():
    subprocess.run(
        ["shellcheck", "-x", *DEPLOY.glob("*.sh"), "tests/try_installer.sh"], cwd=ROOT, check=True
    )


@pytest.mark.parametrize("script", ["install.sh", "bundle.sh"])
def test_a_wrong_option_gives_the_usage(script):
    result = subprocess.run([DEPLOY / script, "--wrong"], capture_output=True, text=True)
    assert (result.returncode, "usage: " in result.stderr) == (1, True)
