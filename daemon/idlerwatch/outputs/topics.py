"""The JSON topics under idlerwatch/<site>/, and the messages that only they carry."""

from typing import Literal

from pydantic import Field

from idlerwatch.core.keys import IdlerKey
from idlerwatch.core.messages import Message, Verdict

ONLINE, OFFLINE = b"online", b"offline"


class State(Verdict):
    """The current verdict, with what it takes to tell whether it still holds."""

    node: str = Field(description="The state is stale while this node's status is not `online`.")
    stale_after_s: int = Field(description="It is also stale when no other follows within this.")


class NodeInfo(Message):
    """What a node says about itself, whenever that changes."""

    schema_version: Literal[1] = Field(default=1, alias="schema")
    node: str
    dashboard: str | None = Field(default=None, description="The address of its dashboard.")
    problems: tuple[str, ...] = Field(
        default=(), description="What is wrong with the installation, one sentence each."
    )
    idlers: tuple[IdlerKey, ...] = Field(
        default=(), description="Each conveyor and idler that it watches, in the configured order."
    )
    frame_spacing_m: dict[str, float] = Field(
        default={}, description="By conveyor, where it is configured."
    )
    renamed_from: dict[str, str] = Field(
        default={}, description="By `conveyor/idler`, the idler's former name."
    )


def idler_topic(site: str, conveyor: str, idler: str, kind: str) -> str:
    """`kind` is state, window, event or check. Any part may be the wildcard +."""
    return f"idlerwatch/{site}/{conveyor}/{idler}/{kind}"


def node_topic(site: str, node: str, kind: str) -> str:
    """`kind` is status, info or check. Any part may be the wildcard +."""
    return f"idlerwatch/{site}/{node}/{kind}"
