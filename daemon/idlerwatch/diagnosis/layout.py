"""Where a conveyor's microphones stand, and which rollers each of them hears."""

from dataclasses import dataclass

from idlerwatch.diagnosis.geometry import Geometry


@dataclass(frozen=True)
class Microphone:
    name: str
    geometry: Geometry
    position_m: float | None = None
    clock: str | None = None
    """Microphones with the same clock are channels of one device, stream or file."""
    identity: str = ""
    """Names the physical microphone. What was learned under another identity is relearned."""
    asset: str | None = None


@dataclass(frozen=True)
class Layout:
    name: str
    microphones: tuple[Microphone, ...]
    """In their order along the belt."""
    frame_spacing_m: float | None = None
