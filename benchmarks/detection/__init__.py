"""How well faults are found, and how seldom healthy idlers are accused."""

import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
