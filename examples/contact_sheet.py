"""The main job: a folder of photos or .npy files goes through a pipeline that was saved and loaded again.

    python examples/contact_sheet.py [FOLDER]

Photos get training preprocessing; arrays are z-scored. Of a folder with both it takes the commoner kind, and without
a folder it uses scikit-image's photos.
"""

import argparse
import collections
import itertools
import sys
import time
from importlib import resources
from pathlib import Path

from PIL import Image
from tqdm import tqdm

import arraykit as ak
from arraykit import fn, types
from arraykit.data import sheets

MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
SAMPLE_PHOTOS = ["*.jpg", "astronaut.png", "camera.png", "chelsea.png", "coffee.png", "ihc.png", "motorcycle_*.png"]
TILES = 32


@ak.pipeline_def
def photos(root: Path, filters: list[str] | None):
    files, _ = fn.readers.file(file_root=root, file_filters=filters, random_shuffle=True)
    x = fn.resize(fn.decoders.image_random_crop(files), resize_width=224, resize_height=224)
    return fn.crop_mirror_normalize(
        x, crop=(224, 224), mirror=fn.random.coin_flip(), mean=MEAN, std=STD,
        output_layout=types.NCHW, output_dtype=types.FLOAT,
    )  # fmt: skip


@ak.pipeline_def
def arrays(root: Path):
    return fn.normalize(fn.readers.numpy(file_root=root))


def has_mostly_arrays(root: Path) -> bool:
    counts = collections.Counter(path.suffix.lower() for path in root.expanduser().rglob("*"))
    return counts[".npy"] >= max(sum(counts[suffix] for suffix in Image.registered_extensions()), 1)


def run(data: Path | None, out: Path, seconds: float) -> None:
    root, filters = (data, None) if data else (Path(str(resources.files("skimage") / "data")), SAMPLE_PHOTOS)
    of_arrays = data is not None and has_mostly_arrays(data)
    on_cpu = not ak.device.cuda_available()
    settings = {"batch_size": 8 if of_arrays else 32, "seed": 7, "rocal_cpu": on_cpu, "on_error": "skip"}
    out.mkdir(parents=True, exist_ok=True)
    (arrays(root, **settings) if of_arrays else photos(root, filters, **settings)).serialize(out / "pipeline.pb")

    pipe = ak.Pipeline.deserialize(filename=out / "pipeline.pb")
    print(f"data: {root}" + ("" if data else " (mostly PNGs, which take far longer to decode than JPEGs)"))
    pipe.explain()
    print("making the first batch; a first run also compiles its kernels", flush=True)
    batches = (batch for _ in itertools.count() for batch in pipe)
    tiles = []
    while len(tiles) < TILES and not (of_arrays and pipe.is_empty()):
        tiles += map(sheets.tile, sheets.samples_of(next(batches), 0))
    sheets.draw([tiles[:TILES]]).save(out / "contact-sheet.png")

    start, count, unit = time.perf_counter(), 0, "arrays" if of_arrays else "images"
    with tqdm(total=100, bar_format="{l_bar}{bar}| {elapsed}{postfix}") as progress:
        while progress.n < 100:
            batch = next(batches)
            batch.labels.tolist()  # waits for the GPU
            count += len(batch)
            progress.set_postfix_str(f"{count} {unit}", refresh=False)
            progress.update(min(int(100 * (time.perf_counter() - start) / seconds), 100) - progress.n)
    print(f"device: {pipe.device}\n{count / (time.perf_counter() - start):.0f} {unit} a second")
    for name in ["cpu"] if on_cpu else ["cuda", "pinned"]:
        pool = ak.default_pool(name)
        stats = pool.stats()
        print(
            f"{name} pool: peak {stats.peak_used_bytes / 2**20:.1f} MiB in use, "
            f"{stats.peak_total_bytes / 2**20:.1f} MiB reserved; "
            f"{pool.hit_count()} of {pool.alloc_count()} requests needed no new memory"
        )
    if pipe.skipped:
        print(f"bad files, which were left out: {', '.join(map(ascii, pipe.skipped))}")
    print(f"wrote {out / 'pipeline.pb'} and {out / 'contact-sheet.png'}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="?", type=Path, help="a folder of images, or of .npy files")
    parser.add_argument("--out", type=Path, default=Path("out"), help="where to write (default: out)")
    parser.add_argument("--seconds", type=float, default=3, help="how long to measure (default: 3)")
    try:
        run(**vars(parser.parse_args()))
    except (OSError, ValueError, RuntimeError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
