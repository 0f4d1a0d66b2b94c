"""Inner dimensions of the usual idler bearings. docs/bearings.md gives the sources."""

Design = tuple[int, float, float, float]
"""Balls, ball diameter (mm), pitch diameter (mm) and contact angle (degrees)."""

CATALOGUE: dict[str, list[Design]] = {
    "6204": [(8, 7.94, 33.5, 10)],
    "6205": [(9, 7.94, 39.04, 0)],
    "6206": [(9, 9.525, 46.0, 0)],
    "6305": [(7, 11.509, 43.5, 0), (8, 10.319, 43.5, 0)],
    "6306": [(8, 12.303, 52.0, 0)],
    "6307": [(8, 13.494, 57.5, 0)],
    "6308": [(8, 15.081, 65.0, 0)],
    "6309": [(8, 17.462, 72.5, 0)],
    "6310": [(8, 19.05, 80.0, 0)],
    "6311": [(8, 20.638, 87.5, 0)],
    "6312": [(8, 22.225, 95.0, 0)],
}
"""Makers choose their own balls, so a designation may have several designs. Each is tried."""
