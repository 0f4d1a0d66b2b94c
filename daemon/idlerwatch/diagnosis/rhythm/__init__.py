"""The detector that needs no training: rhythms in the envelopes, judged by size and growth."""
