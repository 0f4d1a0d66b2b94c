"""Every detection figure, under default settings: python -m benchmarks.detection DATA_DIR"""

from benchmarks.detection import (
    alpha_stable,
    belt,
    earshot,
    growth,
    healthy,
    naming,
    recordings,
    walk,
)
from benchmarks.detection.common import parser_for, start

PARTS = {
    "belt": belt,
    "healthy": healthy,
    "earshot": earshot,
    "walk": walk,
    "growth": growth,
    "naming": naming,
    "recordings": recordings,
    "alpha": alpha_stable,
}

parser = parser_for(__doc__)
parser.add_argument("--only", choices=PARTS, nargs="+", default=list(PARTS))
options = parser.parse_args()
for name in options.only:
    PARTS[name].main(start(options))
