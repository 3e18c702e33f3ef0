"""Checks that JPEGs decode to Pillow's bytes, whole and in a window."""

import contextlib
import itertools
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from arraykit import fn
from arraykit.cli.check.findings import Finding, compare
from arraykit.device import on_host
from arraykit.formats.orientation import TAG
from arraykit.pipeline import Pipeline

_SIDE, _WINDOW = 150, (61, 77)
_REPEATS = 4  # of each file in a batch, so that a GPU has many blocks under way
_SAMPLINGS = "4:4:4", "4:2:2", "4:2:0", "grey"


def _write(root: Path) -> list[np.ndarray]:
    """A JPEG of each sampling, with restart markers and without, and turned or not. Gives Pillow's pixels of each."""
    rng, expected = np.random.default_rng(0), []
    for number, (sampling, restarts, turn) in enumerate(itertools.product(_SAMPLINGS, (0, 5), (1, 6))):
        image = Image.fromarray(rng.integers(0, 256, (40, 40, 3), np.uint8)).resize((_SIDE, _SIDE))
        options: dict[str, Any] = {"quality": 95, "restart_marker_blocks": restarts, "exif": Image.Exif()}
        options["exif"][TAG] = turn
        path = root / f"{number:02}.jpg"
        if sampling == "grey":
            image.convert("L").save(path, **options)
        else:
            image.save(path, subsampling=sampling, optimize=not restarts, **options)
        with Image.open(path) as stored:
            expected.append(np.asarray(ImageOps.exif_transpose(stored).convert("RGB")))
    return expected


def check(device: str) -> Finding:
    device_id, (height, width) = int(device.partition(":")[2] or 0), _WINDOW
    with tempfile.TemporaryDirectory() as root:
        files = _write(Path(root))
        listed = Path(root, "list.txt")
        listed.write_text("".join(f"{number:02}.jpg 0\n" for number in range(len(files))) * _REPEATS)
        expected = np.stack(files * _REPEATS)
        with Pipeline(len(expected), device_id=device_id, rocal_cpu=device == "cpu") as pipe:
            encoded, _ = fn.readers.file(file_list=listed)
            window = fn.crop(fn.decoders.image(encoded), crop=_WINDOW, crop_pos_x=1.0, crop_pos_y=1.0)
            pipe.set_outputs(fn.decoders.image(encoded), window)
        with contextlib.closing(pipe):
            for batch in itertools.chain(pipe, pipe):
                compare(on_host(batch.outputs[0]), expected, 0, "Pillow's images")
                compare(on_host(batch.outputs[1]), expected[:, -height:, -width:], 0, "Pillow's windows")
    return Finding(f"{len(files)} kinds of file, whole and in a window")
