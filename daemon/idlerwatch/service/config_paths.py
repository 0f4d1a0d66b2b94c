"""Relative paths in settings, which start from the folder of the file that gave them."""

from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

from pydantic import BaseModel

from idlerwatch.service.config_conveyor import IdlerSettings
from idlerwatch.service.config_file import anchor

AnySettings = TypeVar("AnySettings", bound=BaseModel)


def anchored(settings: AnySettings, folder: Path) -> AnySettings:
    """The same settings, with every relative path taken from `folder`."""
    changes: dict[str, Any] = {}
    for key in settings.model_fields_set:
        value = getattr(settings, key)
        if isinstance(value, Path):
            changes[key] = anchor(value, folder)
        elif isinstance(value, BaseModel):
            changes[key] = anchored(value, folder)
        elif key in ("conveyor", "idler"):
            changes[key] = [anchored(each, folder) for each in value]
    if isinstance(settings, IdlerSettings) and settings.url and not urlsplit(settings.url).scheme:
        changes["url"] = str(folder / settings.url)
    return settings.model_copy(update=changes) if changes else settings
