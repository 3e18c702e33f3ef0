"""``data.table``: its sources, its fields, and text files however they were saved."""

import gzip
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import arraykit as ak
from arraykit import transforms as T
from arraykit.data import Array, Image, Label, Mask, Text
from arraykit.files import paths
from tests.data.samples import columns, loader, numbers, pixels, png, write
from tests.processes import run_command
from tests.storages import MemoryStorage

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")

ROWS = {
    "path": ["img/0.png", "img/1.png", "img/2.png"],
    "breed": ["tabby", "café, noir", "tabby"],
    "age": [1.5, -2.25, 1234.5],
    "legs": [4, 3, 4],
    "id": ["007", "010", "123"],
}
FIELDS = {"image": Image("path"), "label": Label("breed"), "age": "age", "both": ["legs", "age"], "id": "id"}
CSV = """\
path,breed,age,legs,id
img/0.png,tabby,1.5,4,007
img/1.png,"café, noir",-2.25,3,010
img/2.png,tabby,1234.5,4,123
"""
GERMAN = """\
path;breed;age;legs;id
img/0.png;tabby;1,5;4;007
img/1.png;café, noir;-2,25;3;010
img/2.png;tabby;1234,5;4;123
"""
TSV = GERMAN.replace(";", "\t")
RECORDS = [dict(zip(ROWS, row, strict=True)) for row in zip(*ROWS.values(), strict=True)]
JSONL = "".join(json.dumps(record) + "\n" for record in RECORDS)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for number in range(3):
        write(tmp_path / "set" / "img" / f"{number}.png", pixels(number))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "set"


def saved(folder, content, name="table.csv"):
    (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return folder / name


def check(data):
    found = columns(data)
    assert numbers(found.pop("image")) == [0, 1, 2] and data.classes == ["café, noir", "tabby"]
    both = [[4, 1.5], [3, -2.25], [4, 1234.5]]
    assert found == {"label": [1, 0, 1], "age": ROWS["age"], "both": both, "id": ROWS["id"], "name": ROWS["path"]}


SAVED = {
    "plain.csv": CSV,
    "bom-crlf.csv": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "old-mac.csv": CSV.replace("\n", "\r"),
    "no-last-newline.csv": CSV.strip(),
    "decimal-commas.csv": GERMAN,
    "thousands.csv": GERMAN.replace("1234,5", "1.234,50").replace("-", "\u2212"),
    "quoted-thousands.csv": CSV.replace("1234.5", '"1,234.5"'),
    "stated-separator.csv": "sep=;\n" + GERMAN,
    "tabs.tsv": TSV,
    "excel-unicode.txt": TSV.replace("\n", "\r\n").encode("utf-16"),
    "title.csv": "Pets, by age\n\nExported today,,,,\n" + CSV,
    "empty-rows.csv": CSV.replace("\nimg/1", "\n\n,,,,\nimg/1") + ",,,,\n\n",
    "blank-rows.csv": CSV.replace("\nimg/1", "\n  \nimg/1"),
    "trailing-commas.csv": CSV.replace("\n", ",\n").replace("id,", "id"),
    "spaces.csv": CSV.replace(",", ", ").replace(",  noir", ", noir").replace("\n", " \n"),
    "capitals.csv": CSV.replace("path,breed", "Path,BREED "),
    "windows-paths.csv": CSV.replace("img/", ".\\img\\"),
    "windows-drive.csv": CSV.replace("img/", "C:\\Users\\me\\set\\img\\"),
    "joined.csv": CSV.replace("img/2", "path,breed,age,legs,id\nimg/2"),
    "pandas-index.csv": "".join(f"{number or ''},{line}\n" for number, line in enumerate(CSV.splitlines())),
    "packed.csv.gz": gzip.compress(CSV.encode()),
    "lines.jsonl": JSONL,
    "packed.jsonl.gz": gzip.compress(JSONL.encode()),
    "bom-blank.jsonl": JSONL.replace("\n", "\r\n\r\n").encode("utf-8-sig"),
    "list.json": json.dumps(RECORDS, indent=2),
}


@pytest.mark.parametrize("name", SAVED)
def test_a_table_reads_the_same_however_it_was_saved(folder, name):
    check(ak.data.table(saved(folder, SAVED[name], name), **FIELDS))


def _parquet(folder):
    for part in range(2):
        pq.write_table(pa.table(ROWS).slice(2 * part, 2), folder / f"part-{part}.parquet")
    return folder / "part-*.parquet"


def _hub(folder):
    shuffled = pytest.importorskip("datasets").Dataset.from_list(RECORDS[::-1])
    return shuffled.select([2, 1, 0])


SOURCES = {
    "dict": lambda folder: ROWS,
    "dict of arrays": lambda folder: {name: np.array(values) for name, values in ROWS.items()},
    "records": lambda folder: RECORDS,
    "arrow": lambda folder: pa.concat_tables([pa.table(ROWS).slice(0, 1), pa.table(ROWS).slice(1)]),
    "pandas": lambda folder: pytest.importorskip("pandas").DataFrame(ROWS, [7, 3, 5]).astype({"breed": "category"}),
    "pandas index": lambda folder: pytest.importorskip("pandas").DataFrame(ROWS).set_index("id").convert_dtypes(),
    "polars": lambda folder: pytest.importorskip("polars").DataFrame(ROWS),
    "hugging face": _hub,
    "parquet pattern": _parquet,
    "parquet folder": lambda folder: _parquet(folder).parent,
    "list of files": lambda folder: [
        saved(folder, "\n".join(CSV.splitlines()[:2]), "b.csv"),
        saved(
            folder, "id;legs;age;breed;path\n010;3;-2,25;café, noir;img/1.png\n123;4;1234,5;tabby;img/2.png", "a.csv"
        ),
    ],
}


@pytest.mark.parametrize("kind", SOURCES)
def test_every_source_gives_the_same(folder, kind):
    data = ak.data.table(SOURCES[kind](folder), root="set", **FIELDS)
    check(data)
    check(pickle.loads(pickle.dumps(data)))
    assert data.split(0.3, stratify="label")[1].values("label").tolist() == [1]


def test_values_reach_the_device_and_a_saved_pipeline(folder, device, xp, tmp_path):
    data = ak.data.table(saved(folder, CSV), **FIELDS, legs="legs").subset([2, 0])
    batches = loader(data, device=device)
    batch = next(iter(batches))
    assert all(isinstance(batch[name], xp.ndarray) for name in ("image", "label", "age", "both"))
    assert (batch["age"].dtype, batch["legs"].dtype, batch["id"]) == (np.float64, np.int64, ["123", "007"])
    serialized = batches.pipeline.serialize()
    shutil.move(folder, tmp_path / "moved")
    again = next(iter(ak.Pipeline.deserialize(serialized, file_root=tmp_path / "moved")))
    assert again.components["age"].tolist() == [1234.5, 1.5] and again.labels.tolist() == [1, 1]


def test_a_stored_pipeline_of_a_table_opens(folder):
    """It is of ``FIELDS``, for the subset [2, 0]."""
    saved(folder, CSV)
    stored = Path(__file__).parents[1] / "fixtures" / "table-v1.pb"
    batch = next(iter(ak.Pipeline.deserialize(filename=stored, file_root=folder)))
    assert (numbers(batch.outputs[0]), batch.labels.tolist(), batch.components["id"]) == (
        [2, 0],
        [1, 1],
        ["123", "007"],
    )
    assert batch.components["both"].tolist() == [[4, 1234.5], [4, 1.5]]


@pytest.mark.parametrize(
    ("cells", "field", "expected"),
    [
        (["1", "+2", "-3"], "x", [1, 2, -3]),
        (["1e-3", ".5", "7"], "x", [0.001, 0.5, 7]),
        (["TRUE", "false"], "x", [True, False]),
        (["1", "02"], "x", ["1", "02"]),
        (["0x1F", "7"], "x", ["0x1F", "7"]),
        (["12345678901234567890123", "1"], "x", ["12345678901234567890123", "1"]),
        (["2020-01-02", "2020-01-03"], "x", ["2020-01-02", "2020-01-03"]),
        (["NA", "", "US"], "x", ["NA", "", "US"]),
        (['"one\ntwo, ""three"""', "four"], "x", ['one\ntwo, "three"', "four"]),
        (["1.234", "2.5"], "x", [1.234, 2.5]),
        (["1.234", "2"], "x", [1.234, 2]),
        (['"1,234"', '"2,345,678"'], "x", [1234, 2345678]),
        (['"1,234"', "2"], Array("x", decimal=","), [1.234, 2]),
        (['"1,234"', "2"], Array("x", decimal="."), [1234, 2]),
        (["1", "", "n/a"], Array("x", missing=-1, dtype="int8"), [1, -1, -1]),
        (["01", "2"], Array("x"), [1, 2]),
        (['"[1, 2]"', '"[3, 4.5]"'], Array("x"), [[1, 2], [3, 4.5]]),
        (["1", "2"], Text("x"), ["1", "2"]),
        (["10", "2", "2.0"], Label("x"), [10, 2, 2]),
        (["010", "002"], Label("x"), [1, 0]),
        (["caf\u00e9", "cafe\u0301", "b"], Label("x"), [1, 1, 0]),
        (["", ""], "x", ["", ""]),
        (["NA", "EU"], Label("x"), [1, 0]),
        (["b", "a"], Label("x", classes=["c", "b", "a"]), [1, 2]),
        (["1", "0"], Label("x", classes=["no", "yes"]), [1, 0]),
        (["5", "1"], Label("x", classes=[1, 2, 5]), [2, 0]),
        (["1", "2", "X"], Label("x", classes=["X", "1", "2"]), [1, 2, 0]),
    ],
)
def test_cells_of_a_text_file(folder, cells, field, expected):
    text = "".join(f"{number},{cell}\n" for number, cell in enumerate(cells))
    found = columns(ak.data.table(saved(folder, "row,x\n" + text), x=field))["x"]
    assert found == expected and np.array(found).dtype == np.array(expected).dtype


@pytest.mark.parametrize(
    ("content", "field", "message"),
    [
        (CSV, "weight", r"table.csv has no column 'weight'; its columns are \['path', 'breed', 'age', 'legs', 'id'\]"),
        ("A title\n" + GERMAN, "weight", r"its columns are \['path', 'breed'"),
        (CSV, "age.years", "no column 'age.years'; its columns are"),
        ("x,x\n1,2\n", "x", "has 2 columns 'x'"),
        ("Title\n\nn,x\n1,1\n\n2,2kg\n3,3\n", "x", r"table.csv, row 6: its 'x' is '2kg', which is not a number"),
        ("n,x\n1,1\n2,\n", "x", "row 3: its 'x' is empty, and a number is needed"),
        ("n,x\n1,1\n2\n", "x", "row 3: its 'x' is empty"),
        ("n,x\n1,1\n2,NaN\n", ["n", "x"], "row 3: its 'x' is 'NaN'"),
        ("n,x\n1,a\n", ["n", "x"], "row 2: its 'x' is 'a', which is not a number"),
        ('n,x\n1,"1,234"\n', "x", "row 2: .* may mark decimals or thousands"),
        ("n;x\n1,5;1.234\n", "x", "row 2: .* may mark decimals or thousands"),
        ("n,x\n1,300\n", Array("x", dtype="uint8"), "row 2: its 'x' is 300, which uint8 cannot hold"),
        ("n,x\n1,a\n2,\n", Label("x"), "row 3: its 'x' is empty, and a label is needed"),
        ("n,x\n1,1\n2,0.5\n", Label("x"), "row 3: its 'x' is '0.5', which is neither"),
        ("n,x\n1,1\n2,0\n3,O\n", Label("x"), "row 4: its 'x' is 'O', .* give Label all the classes"),
        ("n,x\n1,a\n2,b\n", Label("x", ["a"]), r"row 3: its 'x' is 'b', which is not among the classes \['a'\]"),
        ("n,x\n1,2\n", Label("x", ["a", "b"]), "row 2: .* not among the classes"),
        ("n,x\n1,a\n2,b,c\n", "x", "row 3: it has 3 cells, and the header 2"),
        ('n,x\n1,"a\n2,b\n3,c\n', "x", "row 2: it cannot be read"),
        ("n,x\n1,café\n".encode("cp1252"), "x", 'is not utf-8 text .* encoding="cp1252"'),
        ("n,x\n", "x", "has no rows"),
        ("\n\n", "x", "is empty"),
        (b"\1\2\3\4\0\3", "x", "is not"),
    ],
)
def test_a_bad_table_is_refused_at_once(folder, content, field, message):
    with pytest.raises(ValueError, match=message):
        ak.data.table(saved(folder, content), x=field)


def test_other_refusals(folder):
    with pytest.raises(FileNotFoundError, match=r"no file .*absent\.csv"):
        ak.data.table("absent.csv")
    with pytest.raises(ValueError, match="line 2: it is not JSON"):
        ak.data.table(saved(folder, '{"x": 1}\n{"x": \n', "a.jsonl"))
    with pytest.raises(ValueError, match="row 2: its 'x' is 'two'"):
        ak.data.table(saved(folder, '{"x": 1}\n{"x": "two"}\n{"x": 3}', "a.jsonl"))
    with pytest.raises(ValueError, match="is a workbook"):
        ak.data.table(saved(folder, "PK", "a.xlsx"))
    with pytest.raises(ValueError, match=r"no column 'of\.b'; the parts of 'of' are \['a'\]"):
        ak.data.table({"of": [{"a": 1}]}, b="of.b")
    for split in ("train", "test"):
        pq.write_table(pa.table(ROWS), folder / f"{split}-00000-of-00001.parquet")
    with pytest.raises(ValueError, match=r"holds the splits \['test', 'train'\]"):
        ak.data.table(folder)
    pd = pytest.importorskip("pandas")
    with pytest.raises(ValueError, match="row 1: its 'a' is empty"):
        ak.data.table(pd.DataFrame({"a": ["cat", pd.NA]}, dtype=object), label=Label("a"))
    with pytest.raises(ValueError, match="equally long"):
        ak.data.table({"a": [1], "b": [1, 2]})
    with pytest.raises(ValueError, match="table, row 1: its 'a' is empty"):
        ak.data.table({"a": [1, None]})
    with pytest.raises(ValueError, match=r"pattern such as 'images/{legs}\.jpg'"):
        ak.data.table(ROWS, image=Image("legs"))
    with pytest.raises(ValueError, match="layout does not apply"):
        ak.data.table(ROWS, root="set", image=Image("path", layout="CHW"))
    with pytest.raises(TypeError, match=r"use data\.wrap"):
        ak.data.table([1, 2])


def test_an_encoding_places_patterns_and_all_columns(folder):
    check(ak.data.table(saved(folder, CSV.encode("cp1252")), encoding="cp1252", **FIELDS))
    bare = ak.data.table(saved(folder, "img/1.png,5\nimg/0.png,3\n"), image=Image(0), label=1)
    assert (numbers(columns(bare)["image"]), bare.values("label").tolist()) == ([1, 0], [5, 3])
    spaced = ak.data.table(saved(folder, "img/1.png 5\nimg/0.png  3\n", "list.txt"), image=Image(0), label=1)
    assert (spaced.values("name"), spaced.values("label").tolist()) == (["img/1.png", "img/0.png"], [5, 3])
    by_id = ak.data.table(saved(folder, "id,n\n002,1\n"), image=Image("img/{id:d}.png"), name="id")
    assert (numbers([by_id[0]["image"]]), columns(by_id)["name"]) == ([2], ["002"])
    found = columns(ak.data.table(saved(folder, "Pets\n" + CSV)))
    assert found == ROWS | {"name": ["table.csv#0", "table.csv#1", "table.csv#2"]}
    captions = saved(folder, 'n\tcaption\n1\t"Hi" there\n2\t"open\n3\tend\n', "a.tsv")
    assert columns(ak.data.table(captions))["caption"] == ['"Hi" there', '"open', "end"]
    dates = saved(folder, '{"day": "2020-01-02", "of": {"n": 3}}\n', "a.jsonl")
    assert ak.data.table(dates, day="day", n="of.n")[0] == {"day": "2020-01-02", "n": 3, "name": "a.jsonl#0"}


def test_texts_that_are_meant_otherwise():
    rows = {"kind": ["cat", " cat ", "Cat"], "age": ["1", "2.5", None]}
    with pytest.warns(UserWarning, match="'Cat' and 'cat' are two classes"):
        data = ak.data.table(rows, label=Label("kind"), age=Array("age", missing=0))
    assert (data.values("label").tolist(), data.values("age").tolist()) == ([1, 1, 0], [1, 2.5, 0])


def test_paths_start_from_their_own_table(folder):
    for part in (1, 2):
        write(folder / f"part{part}" / "a.png", pixels(part))
        saved(folder, "path\na.png\n", f"part{part}/table.csv")
    found = columns(ak.data.table(folder / "part{1..2}" / "table.csv", image=Image("path")))
    assert (numbers(found["image"]), found["name"]) == ([1, 2], ["part1/a.png", "part2/a.png"])


def test_a_row_without_its_file_is_named_or_skipped(folder):
    data = ak.data.table(
        saved(folder, "path,x\nimg/0.png,0\n,1\nimg/9.png,2\nimg/1.png,3\n"), image=Image("path"), x="x"
    )
    with pytest.raises(ak.SampleError, match="row 3: its 'path' is empty"):
        data[1]
    with pytest.raises(ak.SampleError, match=r"img/9\.png: it cannot be read .* row 4"):
        data[2]
    skipping = loader(data, on_error="skip")
    assert columns(skipping)["x"] == [0, 3] and len(skipping.skipped) == 2
    shuffled = columns(loader(data, shuffle=True, on_error="skip"))
    assert shuffled["x"] == [3 * number for number in numbers(shuffled["image"])]


@pytest.mark.parametrize("kind", ["path", "bytes", "struct", "struct of paths", "npy", "values"])
@pytest.mark.parametrize("source", ["dict", "parquet"])
def test_a_cell_holds_a_path_bytes_a_struct_or_values(folder, kind, source):
    def cell(array, name):
        if kind == "npy":
            np.save(folder / f"{name}.npy", array)
        write(folder / f"{name}.png", array)
        values = array.tolist() if source == "parquet" else array
        return {
            "path": f"{name}.png", "bytes": png(array), "struct": {"bytes": png(array), "path": "gone.png"},
            "struct of paths": {"bytes": None, "path": f"{name}.png"}, "npy": f"{name}.npy", "values": values,
        }[kind]  # fmt: skip

    images = [pixels(number, (6, 5 + number)) for number in range(3)]
    rows = {
        "photo": [cell(each, f"i{number}") for number, each in enumerate(images)],
        "truth": [cell(each[..., 1], f"m{number}") for number, each in enumerate(images)],
    }
    if source == "parquet":
        pq.write_table(pa.table(rows), rows := folder / "a.parquet", row_group_size=2)
    cast = {"dtype": "uint8"} if kind == "values" else {}
    data = ak.data.table(rows, root=folder, mask=Mask("truth", **cast), image=Image("photo", **cast))
    found = columns(loader(data, T.RandomHorizontalFlip(1.0)))
    assert data.fields == ["mask", "image"]
    for image, mask, expected in zip(found["image"], found["mask"], images, strict=True):
        assert np.array_equal(image, expected[:, ::-1].transpose(2, 0, 1)) and np.array_equal(mask, image[1])


def test_hugging_faces_own_files_need_no_fields(folder):
    datasets = pytest.importorskip("datasets")
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=["zebra", "ant"]))
    cells = [{"bytes": png(pixels(number)), "path": None} for number in range(3)]
    hub = datasets.Dataset.from_dict({"image": cells, "label": [1, 0, -1]}, features)
    hub.to_parquet(folder / "a.parquet")
    for source in (hub, folder / "a.parquet"):
        data = ak.data.table(source)
        found = columns(data)
        assert (numbers(found["image"]), found["label"], data.classes) == ([0, 1, 2], [1, 0, -1], ["zebra", "ant"])
    renumbered = ak.data.table(hub.select([0, 1]), label=Label("label", classes=["ant", "zebra"]))
    assert renumbered.values("label").tolist() == [0, 1]


def test_tables_and_their_images_may_be_in_another_storage(folder, monkeypatch):
    storage = MemoryStorage()
    monkeypatch.setitem(paths._storages, "held://", storage)
    saved(folder, CSV), saved(folder, JSONL, "table.jsonl"), _parquet(folder)
    storage.files = {f"held://a/{path.relative_to(folder)}": path.read_bytes() for path in folder.rglob("*.*")}
    for name in ("table.csv", "table.jsonl", "part-*.parquet"):
        check(ak.data.table(f"held://a/{name}", **FIELDS))


def test_a_cache_notices_another_table(folder):
    for number in (1, 2):
        pq.write_table(pa.table({"photo": [png(pixels(number))]}), folder / "a.parquet")
        data = ak.data.table(folder / "a.parquet", image=Image("photo"))
        assert numbers(columns(loader(data, T.Cache(directory=folder / "cache")))["image"]) == [number]


def test_only_files_need_pyarrow(folder):
    program = f"""
import sys
sys.modules["pyarrow"] = None
import arraykit as ak
assert len(ak.data.table({{"x": [1, 2]}})) == 2
try:
    ak.data.table({str(saved(folder, CSV))!r})
except ModuleNotFoundError as error:
    print(error)
"""
    assert 'pip install "arraykit-gpu[tables]"' in run_command("-c", program)
