"""The [sparkplug] table, and the names that idlers have as devices."""

from collections.abc import Iterable

from pydantic import Field

from idlerwatch.core.errors import UserError
from idlerwatch.core.keys import IdlerKey
from idlerwatch.core.settings import Name, Strict


class SparkplugSettings(Strict):
    group: Name | None = Field(default=None, description="The group id. Default: the site.")
    primary_host: Name | None = Field(
        default=None, description="Publish only while the host with this id is online."
    )
    interval_s: int = Field(
        default=10, ge=1, le=3600, description="How often drifting figures are sent."
    )
    replay_s: int = Field(
        default=90,
        ge=0,
        le=3600,
        description="How far before an outage was noticed the replay starts. It should exceed 1.5 "
        "of the primary host's keep-alives, and is never under 3 of this node's.",
    )


def device_name(conveyor: str, idler: str) -> str:
    return f"{conveyor}_{idler}"


def devices(idlers: Iterable[IdlerKey]) -> dict[str, IdlerKey]:
    """Raises UserError if two would have one name."""
    named: dict[str, IdlerKey] = {}
    for key in idlers:
        if named.setdefault(name := device_name(*key), key) != key:
            raise UserError(f"two idlers would be the Sparkplug device {name}; rename one")
    return named
