"""How an idler is known within a site."""

IdlerKey = tuple[str, str]
"""The names of a conveyor and an idler."""
