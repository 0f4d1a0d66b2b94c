"""Sparkplug B 3.0: this computer is an edge node, and each idler is one of its devices."""

from idlerwatch.outputs.sparkplug.node import SparkplugOutput
from idlerwatch.outputs.sparkplug.settings import SparkplugSettings

__all__ = ["SparkplugOutput", "SparkplugSettings"]
