"""The dashboard, on a read model that a daemon or the hub feeds."""
