"""Opening an annotation file of the size of COCO's training set. Each contender has a process of its own."""

import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.harness import Options, Result, require

IMAGES, OBJECTS = 118_000, 860_000

_MEASURE = """
import gc, os, sys, time
{imports}
def resident():
    gc.collect()
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
before, start = resident(), time.perf_counter()
{opening}
print(time.perf_counter() - start, resident() - before, count)
"""
_OURS = """
with Pipeline(1, 1, rocal_cpu=True, exec_async=False) as pipe:
    pipe.set_outputs(fn.decoders.image(fn.readers.coco(sys.argv[1], masks={masks})[0]))
count = len(pipe)
"""
_IMPORT = "from arraykit import Pipeline, fn"
_THEIRS = "from pycocotools.coco import COCO", "count = len((coco := COCO(sys.argv[1])).imgs)"
CONTENDERS = {
    "pycocotools": _THEIRS,
    "boxes": (_IMPORT, _OURS.format(masks=False)),
    "boxes and masks": (_IMPORT, _OURS.format(masks=True)),
}


def write(path: Path, images: int, objects: int) -> None:
    """With COCO's fields. An object has a polygon of about 27 corners or, one time in a hundred, is a crowd."""
    rng = np.random.default_rng(0)
    shapes = [json.dumps([rng.uniform(0, 480, 2 * rng.integers(4, 51)).round(2).tolist()]) for _ in range(990)]
    shapes += [json.dumps({"counts": [768] * 400, "size": [480, 640]})] * 10
    entry = (
        '{{"license": 3, "file_name": "{0:012}.jpg", "coco_url": "images/train2017/{0:012}.jpg", "height": 480, '
        '"width": 640, "date_captured": "2013-11-14 11:18:45", "flickr_url": "photos/{0:012}_z.jpg", "id": {0}}}'
    )
    columns = rng.integers(0, images, objects), rng.integers(1, 81, objects), rng.uniform(1, 240, (objects, 4)).round(2)
    with path.open("w") as file:
        file.write(f'{{"images": [{", ".join(map(entry.format, range(images)))}], "annotations": [')
        for id, (image, category, box) in enumerate(zip(*(column.tolist() for column in columns), strict=True)):
            file.write(
                f'{", " * bool(id)}{{"segmentation": {shapes[id % 1000]}, "area": {box[2] * box[3]}, "iscrowd": '
                f'{int(id % 1000 >= 990)}, "image_id": {image}, "bbox": {box}, "category_id": {category}, "id": {id}}}'
            )
        file.write(f'], "categories": {json.dumps([{"id": id, "name": str(id)} for id in range(1, 81)])}}}')


def measure(name: str, path: Path, images: int) -> tuple[float, float]:
    """Seconds, and the bytes by which the process has grown."""
    code = _MEASURE.format(imports=CONTENDERS[name][0], opening=CONTENDERS[name][1])
    printed = subprocess.run([sys.executable, "-c", code, path], check=True, capture_output=True, text=True).stdout
    seconds, nbytes, count = map(float, printed.splitlines()[-1].split())
    assert count == images, name
    return seconds, nbytes


def run(options: Options) -> Iterator[Result]:
    require("pycocotools")
    images, objects = options.pick((IMAGES, OBJECTS), quick=(100, 1000))
    with tempfile.TemporaryDirectory() as folder:
        write(path := Path(folder, "instances.json"), images, objects)
        rounds = [{name: measure(name, path, images) for name in CONTENDERS} for _ in range(options.pick(3, quick=1))]
        size = path.stat().st_size
    medians = {name: [statistics.median(each[name][k] for each in rounds) for k in (0, 1)] for name in CONTENDERS}
    their_seconds, their_bytes = medians.pop("pycocotools")
    for name, (seconds, nbytes) in medians.items():
        job = f"opening {size / 1e6:.0f} MB of annotations, {name}"
        detail = f"{seconds:.1f} and {their_seconds:.1f} s"
        yield Result(job, "speed over pycocotools", their_seconds / seconds, 1, detail=detail)
        detail = f"{nbytes / 1e6:.0f} and {their_bytes / 1e6:.0f} MB"
        yield Result(job, "share of its memory", nbytes / their_bytes, at_most=1 / 3, detail=detail)
