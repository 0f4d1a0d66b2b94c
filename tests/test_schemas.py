"""docs/schemas must be current. `python tests/test_schemas.py` writes it again."""

import json
from pathlib import Path

import jsonschema
import pytest

from idlerwatch.core.messages import Event, Verdict
from idlerwatch.outputs.topics import NodeInfo, State
from idlerwatch.service.config import config_schema

FOLDER = Path(__file__).parents[1] / "docs/schemas"
DIALECT = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
MESSAGES = {"window": Verdict, "state": State, "event": Event, "info": NodeInfo}
SCHEMAS = {
    name: DIALECT | model.model_json_schema(mode="serialization")
    for name, model in MESSAGES.items()
} | {"configuration": DIALECT | config_schema()}


@pytest.mark.parametrize("name", SCHEMAS)
def test_published_schema_is_current(name):
    published = json.loads((FOLDER / f"{name}.json").read_text())
    jsonschema.Draft202012Validator.check_schema(published)
    assert published == SCHEMAS[name], "run `python tests/test_schemas.py`"


if __name__ == "__main__":
    for name, schema in SCHEMAS.items():
        (FOLDER / f"{name}.json").write_text(json.dumps(schema, indent=2) + "\n")
