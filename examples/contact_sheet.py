"""The main job: a folder of photos or .npy files goes through a pipeline that was saved and loaded again.

    python examples/contact_sheet.py [FOLDER]

Photos get training preprocessing; arrays are z-scored. Without a folder it uses scikit-image's photos.
"""

import argparse
import itertools
import math
import sys
import time
from importlib import resources
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps
from tqdm import tqdm

import arraykit as ak
from arraykit import fn, types

MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
SAMPLE_PHOTOS = ["*.jpg", "astronaut.png", "camera.png", "chelsea.png", "coffee.png", "ihc.png", "motorcycle_*.png"]
TILE, COLUMNS, TILES = 160, 8, 32


@ak.pipeline_def
def photos(root: Path, filters: list[str] | None):
    files, _ = fn.readers.file(file_root=root, file_filters=filters, random_shuffle=True, pad_last_batch=False)
    x = fn.resize(fn.decoders.image_random_crop(files), resize_width=224, resize_height=224)
    return fn.crop_mirror_normalize(
        x, crop=(224, 224), mirror=fn.random.coin_flip(), mean=MEAN, std=STD,
        output_layout=types.NCHW, output_dtype=types.FLOAT,
    )  # fmt: skip


@ak.pipeline_def
def arrays(root: Path):
    return fn.normalize(fn.readers.numpy(file_root=root, last_batch_policy=types.LAST_BATCH_PARTIAL))


def photo_tile(sample: np.ndarray) -> Image.Image:
    return Image.fromarray((sample.transpose(1, 2, 0) * STD + MEAN).round().clip(0, 255).astype(np.uint8))


def array_tile(sample: np.ndarray) -> Image.Image:
    """The middle slice across its shortest axes, from -3 deviations in black to 3 in white."""
    while sample.ndim > 2:
        sample = sample.take(min(sample.shape) // 2, axis=int(np.argmin(sample.shape)))
    return Image.fromarray((np.nan_to_num(np.atleast_2d(sample)) * 42.5 + 127.5).clip(0, 255).astype(np.uint8))


def write_sheet(tiles: list[Image.Image], path: Path) -> None:
    step, columns = TILE + 4, min(len(tiles), COLUMNS)
    sheet = Image.new("RGB", (columns * step + 4, math.ceil(len(tiles) / columns) * step + 4), "white")
    for index, tile in enumerate(tiles):
        sheet.paste(ImageOps.contain(tile, (TILE, TILE)), (index % columns * step + 4, index // columns * step + 4))
    sheet.save(path)


def run(data: Path | None, out: Path, seconds: float) -> None:
    root, filters = (data, None) if data else (Path(str(resources.files("skimage") / "data")), SAMPLE_PHOTOS)
    of_arrays = data is not None and any(data.rglob("*.npy"))
    on_cpu = not ak.device.cuda_available()
    settings = {"batch_size": 8 if of_arrays else 32, "seed": 7, "rocal_cpu": on_cpu}
    out.mkdir(parents=True, exist_ok=True)
    (arrays(root, **settings) if of_arrays else photos(root, filters, **settings)).serialize(out / "pipeline.pb")

    pipe = ak.Pipeline.deserialize(filename=out / "pipeline.pb")
    print(f"data: {root}" + ("" if data else " (mostly PNGs, which take far longer to decode than JPEGs)"))
    pipe.explain()
    print("making the first batch; a first run also compiles its kernels", flush=True)
    batches = (batch for _ in itertools.count() for batch in pipe)
    tiles, make_tile = [], array_tile if of_arrays else photo_tile
    while len(tiles) < TILES and not (of_arrays and pipe.is_empty()):
        batch = next(batches)
        for sample, shape in list(zip(batch.outputs[0], batch.shapes[0], strict=True))[: len(batch) - batch.padding]:
            tiles.append(make_tile((sample if on_cpu else sample.get())[tuple(slice(side) for side in shape)]))
    write_sheet(tiles[:TILES], out / "contact-sheet.png")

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
    print(f"wrote {out / 'pipeline.pb'} and {out / 'contact-sheet.png'}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="?", type=Path, help="a folder of images, or of .npy files")
    parser.add_argument("--out", type=Path, default=Path("out"), help="where to write (default: out)")
    parser.add_argument("--seconds", type=float, default=3, help="how long to measure (default: 3)")
    try:
        run(**vars(parser.parse_args()))
    except (OSError, ValueError, ak.SampleError) as error:
        sys.exit(f"error: {error}")
