"""Follows each tutorial, and keeps the pictures that its code draws.

    python docs/make_pictures.py [PAGE ...]

The pool's tutorial needs a GPU. Without one, put ``tests/softgpu/run.py`` before this script's name.
"""

import sys
import tempfile
from pathlib import Path

from PIL import Image

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests import manual
from tests.processes import run_command

TUTORIALS = Path(__file__).parent / "tutorials"

if __name__ == "__main__":
    for name in sys.argv[1:] or sorted(page.name for page in TUTORIALS.glob("*.md")):
        program = "\n".join(manual.as_python(*block) for block in manual.BLOCKS[f"tutorials/{Path(name).name}"])
        with tempfile.TemporaryDirectory() as folder:
            print(run_command("-c", program, cwd=folder, SOFTGPU_TORCH_KERNELS="1"))
            for path in Path(folder).glob("*.png"):
                picture = Image.open(path).convert("RGB")
                picture.thumbnail((900, 900), Image.Resampling.LANCZOS)
                picture.quantize(256).save(TUTORIALS / "pictures" / path.name, optimize=True)  # for a small file
