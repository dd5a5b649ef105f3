"""Draw the tutorial's pictures again: `python docs/draw_pictures.py`.

Its examples are run in order, and the figure that one leaves is saved as the image under it.
"""

import re
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from matplotlib import pyplot

DOCS = Path(__file__).resolve().parent
EXAMPLE = re.compile(r"^```python\n(.*?)^```\n(?:\n!\[.*?\]\((.*?)\))?", re.MULTILINE | re.DOTALL)

if __name__ == "__main__":
    namespace: dict[str, object] = {}
    with TemporaryDirectory() as folder, chdir(folder):
        for code, image in EXAMPLE.findall((DOCS / "tutorial.md").read_text("utf-8")):
            exec(code, namespace)
            if image:
                pyplot.savefig(DOCS / image, dpi=90)
            pyplot.close("all")
