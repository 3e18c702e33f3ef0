"""Boxes from a COCO data set, which follow their images through the transforms, drawn on a sheet.

    python examples/detection.py [IMAGES ANNOTATIONS] [--crop] [--out boxes.png]

Without a data set it makes a small one.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import arraykit as ak
from arraykit import transforms as T

BATCH, SIDE = 6, 300


def make_data(root: Path) -> tuple[Path, Path]:
    """Coloured ellipses on grey."""
    rng, colours = np.random.default_rng(0), ["crimson", "gold", "teal"]
    document = {"images": [], "annotations": [], "categories": [{"id": i, "name": c} for i, c in enumerate(colours)]}
    for id in range(2 * BATCH):
        image = Image.new("RGB", (640, 480), "grey")
        for category, colour in enumerate(colours):
            x, y, width, height = rng.integers([0, 0, 60, 60], [440, 280, 200, 200]).tolist()
            ImageDraw.Draw(image).ellipse((x, y, x + width, y + height), colour)
            document["annotations"].append({"image_id": id, "category_id": category, "bbox": [x, y, width, height]})
        image.save(root / f"{id}.jpg")
        document["images"].append({"id": id, "file_name": f"{id}.jpg", "width": 640, "height": 480})
    (root / "instances.json").write_text(json.dumps(document))
    return root, root / "instances.json"


def make_loader(images: Path, annotations: Path, crop: bool) -> ak.Loader:
    steps = [T.RandomIoUCrop()] if crop else []
    steps += [T.Resize((SIDE, SIDE)), T.RandomHorizontalFlip(), T.RandomPhotometricDistort(), T.SanitizeBoundingBoxes()]
    return ak.Loader(ak.data.coco(annotations, images), T.Compose(steps), BATCH, shuffle=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Draws the boxes of a batch.")
    parser.add_argument("data", nargs="*", type=Path, help="the folder of the images, and the annotation file")
    parser.add_argument("--crop", action="store_true", help="take SSD's random windows")
    parser.add_argument("--out", type=Path, default=Path("boxes.png"))
    arguments = parser.parse_args()
    if len(arguments.data) not in (0, 2):
        parser.error("give both the folder of the images and the annotation file, or neither")

    with tempfile.TemporaryDirectory() as folder:
        loader = make_loader(*arguments.data or make_data(Path(folder)), arguments.crop)
        loader.preview(arguments.out, BATCH)
        batch = next(iter(loader))
        for name, boxes in zip(batch["name"], batch["boxes"], strict=True):
            print(f"{name} has {len(boxes)} boxes")
    print(f"wrote {arguments.out}")


if __name__ == "__main__":
    main()
