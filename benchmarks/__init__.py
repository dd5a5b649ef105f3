"""Speed and accuracy beside the peers. See docs/performance.md."""

import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]

# It is this checkout that is measured, whether it is installed, another version is, or none.
sys.path.insert(1, str(ROOT / "kernels"))
