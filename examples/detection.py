"""Boxes from a COCO data set, by rocAL's methods and an iterator of our own, drawn on a sheet.

    python examples/detection.py [IMAGES ANNOTATIONS] [--crop] [--out boxes.png]

Without a data set it makes a small one.
"""

import argparse
import json
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from arraykit import fn, types
from arraykit.pipeline import Pipeline

BATCH, SIDE, COLUMNS = 6, 300, 3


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


def make_pipeline(images: Path, annotations: Path, crop: bool) -> Pipeline:
    pipe = Pipeline(batch_size=BATCH, seed=3, rocal_cpu=True)
    with pipe:
        jpegs, boxes, labels = fn.readers.coco(annotations_file=annotations)
        if crop:
            start, size, boxes, labels = fn.random_bbox_crop(
                boxes, labels, scaling=[0.3, 1.0], aspect_ratio=[0.5, 2.0], num_attempts=50, allow_no_crop=False
            )
            x = fn.decoders.image_slice(jpegs, start, size, file_root=images, annotations_file=annotations)
        else:
            x = fn.decoders.image(jpegs, file_root=images, annotations_file=annotations)
        x = fn.color_twist(
            fn.resize(x, resize_width=SIDE, resize_height=SIDE),
            brightness=fn.uniform(range=[0.875, 1.125]),
            contrast=fn.uniform(range=[-20.0, 20.0]),
            hue=fn.uniform(range=[-18.0, 18.0]),
            saturation=fn.uniform(range=[0.5, 1.5]),
        )
        x = fn.crop_mirror_normalize(
            x, crop=(SIDE, SIDE), mirror=fn.random.coin_flip(), output_layout=types.NCHW, output_dtype=types.FLOAT
        )
        pipe.set_outputs(x)
    return pipe.build()


def batches(pipe: Pipeline):
    """As rocAL's programs do it. With ``for batch in pipe`` it is ``batch.boxes``, and so on."""
    while pipe.rocal_run() == types.OK:
        tensor = pipe.get_output_tensors()[0]
        images = np.empty(tensor.dimensions(), tensor.dtype())
        ids, sizes = np.zeros(BATCH, np.int32), np.zeros(2 * BATCH, np.int32)
        tensor.copy_data(images)
        pipe.get_image_id(ids)
        pipe.get_img_sizes(sizes)
        yield images, pipe.get_bounding_box_cords(), pipe.get_bounding_box_labels(), ids, sizes.reshape(-1, 2)


def main() -> None:
    parser = argparse.ArgumentParser(description="Draws the boxes of a batch.")
    parser.add_argument("data", nargs="*", type=Path, help="the folder of the images, and the annotation file")
    parser.add_argument("--crop", action="store_true", help="take SSD's random windows")
    parser.add_argument("--out", type=Path, default=Path("boxes.png"))
    arguments = parser.parse_args()
    if len(arguments.data) not in (0, 2):
        parser.error("give both the folder of the images and the annotation file, or neither")

    sheet = Image.new("RGB", (COLUMNS * SIDE, BATCH // COLUMNS * SIDE))
    with tempfile.TemporaryDirectory() as folder:
        pipe = make_pipeline(*arguments.data or make_data(Path(folder)), arguments.crop)
        for slot, (planes, boxes, labels, id, (width, height)) in enumerate(zip(*next(batches(pipe)), strict=True)):
            print(f"image {id}, of {width} x {height} pixels, has {len(labels)} boxes")
            pen = ImageDraw.Draw(image := Image.fromarray(planes.transpose(1, 2, 0).astype(np.uint8)))
            for box, label in zip(boxes.reshape(-1, 4).tolist(), labels, strict=True):
                pen.rectangle(box, outline="lime", width=2)
                pen.text((box[0] + 4, box[1] + 2), pipe.classes[label], "lime")
            sheet.paste(image, (slot % COLUMNS * SIDE, slot // COLUMNS * SIDE))
        pipe.close()
    sheet.save(arguments.out)
    print(f"wrote {arguments.out}")


if __name__ == "__main__":
    main()
