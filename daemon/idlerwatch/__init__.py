"""Listens to belt-conveyor idlers and tells SCADA which roller is failing, and how."""

import os

RATE_HZ = 44_100
"""Every source is resampled to this rate, and a window is one second of it."""

# ONNX Runtime reads this when it is first imported, and otherwise reports usage to its maker.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
