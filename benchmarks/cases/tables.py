"""The training job from Parquet and from the same images as files, and opening a table of ten million rows."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import arraykit as ak
from arraykit import transforms as T
from arraykit.reading.tabular import block_cells
from benchmarks import loaders, photos
from benchmarks.harness import THREADS, Options, Result, require

GROUP_ROWS = 100  # as Hugging Face writes images

# In a process of its own, whose peak is then all that opening takes, with the imports.
_OPEN = """
import json, re, sys, time
start = time.perf_counter()
import arraykit as ak
fields = {"image": ak.data.Image("path"), "label": ak.data.Label("breed"), "age": "age"}
data = ak.data.table(sys.argv[1], **fields)
seconds = time.perf_counter() - start
peak = 1024 * int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
last = data.subset([-1])
print(json.dumps([seconds, peak, len(data), data.classes[last.values("label")[0]], last.values("age")[0]]))
"""


def _batches(data: ak.data.Dataset) -> Iterator[Any]:
    normalize = T.Normalize(np.divide(loaders.MEAN, 255), np.divide(loaders.STD, 255))
    transform = T.Compose([T.RandomResizedCrop(224), T.RandomHorizontalFlip(), normalize])
    loader = ak.Loader(data, transform, loaders.BATCH, shuffle=True, device="cpu", num_threads=THREADS)
    while True:
        yield from loader


def _parquet(options: Options, folder: Path) -> Result:
    """The window is a tenth of the table, so that every epoch reads and decompresses all of it, as with a large one."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    with photos.chosen(options, options.pick(1024, quick=16), 500, 375) as root:
        (linked := folder / "photos").mkdir()
        files = ak.data.folder(photos.linked(photos.jpegs(root), options.pick(8000, quick=128), linked))
        schema = pa.schema({"image": pa.struct({"bytes": pa.binary(), "path": pa.string()}), "label": pa.int64()})
        names, rows = files.values("name"), options.pick(GROUP_ROWS, quick=2)
        with pq.ParquetWriter(path := folder / "photos.parquet", schema, use_dictionary=False) as writer:
            for start in range(0, len(names), rows):
                cells = [{"bytes": (linked / name).read_bytes(), "path": name} for name in names[start : start + rows]]
                writer.write_table(pa.table({"image": cells, "label": [0] * len(cells)}, schema))
        with mock.patch.object(block_cells, "WINDOW_BYTES", path.stat().st_size // 10):
            table = ak.data.table(path)
        assert all(np.array_equal(table[index]["image"], files[index]["image"]) for index in (0, 77, -1))
        contenders = {"files": _batches(files), "Parquet": _batches(table)}
        rates = loaders.rates(contenders, rounds=options.pick(21, quick=1), batches=options.pick(32, quick=1))
    detail = f"{rates['Parquet']:.0f} and {rates['files']:.0f} images/s"
    ratio = rates["Parquet"] / rates["files"]
    return Result("training preprocessing from Parquet", "speed over files", ratio, 0.9, detail=detail)


def write_tables(folder: Path, count: int) -> list[Path]:
    """The same rows as CSV, Parquet and JSON Lines: a path, one of 1000 classes, and a float. One image exists."""
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv
    import pyarrow.parquet as pq
    from PIL import Image

    (folder / "images").mkdir()
    Image.new("RGB", (8, 8)).save(folder / "images" / "00000000.jpg")
    numbers = np.arange(count)

    def spelled(start: str, values: np.ndarray, width: int, end: str) -> Any:
        return pc.binary_join_element_wise(start, pc.utf8_lpad(pa.array(values).cast(pa.string()), width, "0"), end, "")

    table = pa.table(
        {
            "path": spelled("images/", numbers, 8, ".jpg"),
            "breed": spelled("breed-", numbers * 7 % 1000, 3, ""),
            "age": numbers % 4000 / 8 + 0.0625,
        }
    )
    pyarrow.csv.write_csv(table, folder / "rows.csv", pyarrow.csv.WriteOptions(quoting_style="none"))
    pq.write_table(table, folder / "rows.parquet")
    with open(folder / "rows.jsonl", "w") as file:
        for path, breed, age in (batch.columns for batch in table.to_batches(1 << 18)):
            parts = '{"path": "', path, '", "breed": "', breed, '", "age": ', age.cast(pa.string()), "}\n"
            file.writelines(pc.binary_join_element_wise(*parts, "").to_pylist())
    return [folder / f"rows.{extension}" for extension in ("csv", "parquet", "jsonl")]


def _opening(path: Path, count: int) -> Iterator[Result]:
    printed = subprocess.run([sys.executable, "-c", _OPEN, path], check=True, stdout=subprocess.PIPE).stdout
    seconds, peak, *found = json.loads(printed)
    assert found == [count, f"breed-{(count - 1) * 7 % 1000:03}", (count - 1) % 4000 / 8 + 0.0625]
    job, detail = f"opening {count:,} rows of {path.suffix[1:]}", f"{path.stat().st_size / 1e6:.0f} MB"
    yield Result(job, "seconds", seconds, at_most=10, detail=detail)
    yield Result(job, "peak GB", peak / 1e9, at_most=1.5, detail=detail)


def run(options: Options) -> Iterator[Result]:
    require("pyarrow", "skimage")
    with tempfile.TemporaryDirectory() as folder:
        yield _parquet(options, Path(folder))
    with tempfile.TemporaryDirectory() as folder:
        count = options.pick(10_000_000, quick=1000)
        for path in write_tables(Path(folder), count)[: options.pick(3, quick=1)]:
            yield from _opening(path, count)
