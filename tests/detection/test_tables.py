"""Objects in ``data.table``, ``data.arrays`` and ``data.wrap``."""

import json

import numpy as np
import pytest
from PIL import Image

import arraykit as ak
from arraykit import transforms as T
from arraykit.data import Boxes, InstanceMasks, Keypoints, Label, PerObject
from tests.datasets import encoded
from tests.detection.samples import samples_of

pa = pytest.importorskip("pyarrow")

PIXELS = np.zeros((20, 40, 3), np.uint8)
FILE = ak.data.Image("file")
COLUMNS = {
    "file": ["a.png", "b.png", "c.png"],
    "boxes": [[], [[2, 4, 10.5, 8], [30, 5, 40, 15]], [[1, 1, 5, 5]]],
    "labels": [[], ["dog", "cat"], ["dog"]],
}
RECIPE = [T.Pad([0, 0, -20, 0]), T.SanitizeBoundingBoxes(), T.RandomHorizontalFlip(1)]


@pytest.fixture
def root(tmp_path):
    for name in COLUMNS["file"]:
        Image.fromarray(PIXELS).save(tmp_path / name)
    return tmp_path


def assert_as_columns(data, device="cpu", before=()):
    samples = samples_of(data, [*before, *RECIPE], device)
    assert [each["boxes"].tolist() for each in samples] == [[], [[9.5, 4, 18, 8]], [[15, 1, 19, 5]]]
    assert [each["labels"].tolist() for each in samples] == [[], [1], [1]] and data.classes == ["cat", "dog"]
    return samples


@pytest.mark.parametrize("form", ["dict", "csv", "jsonl", "parquet"])
def test_every_kind_of_table(root, form, device):
    frame = pytest.importorskip("pandas").DataFrame(COLUMNS)
    frame.to_csv(root / "t.csv", index=False)
    frame.to_json(root / "t.jsonl", orient="records", lines=True)
    frame.to_parquet(root / "t.parquet")
    source = COLUMNS if form == "dict" else root / f"t.{form}"
    assert_as_columns(ak.data.table(source, root=root, image=FILE, boxes=Boxes("boxes"), labels="labels"), device)


def test_objects_pass_through_a_cache_and_a_saved_pipeline(root):
    (root / "t.jsonl").write_text("\n".join(map(json.dumps, pa.table(COLUMNS).to_pylist())))
    data = ak.data.table(root / "t.jsonl", image=FILE, boxes="boxes", labels=Label("labels"))
    for _ in range(2):
        assert_as_columns(data, before=[T.Cache(directory=root / "cache")])
    saved = ak.Loader(data, T.Compose(RECIPE), 3, device="cpu").pipeline.serialize()
    assert next(iter(ak.Pipeline.deserialize(saved))).objects["labels"][1].tolist() == [1]


def test_hugging_faces_structs():
    rows = [
        {"image": {"bytes": encoded(PIXELS)}, "objects": {"bbox": [[x, y, r - x, b - y] for x, y, r, b in boxes]}}
        for boxes in COLUMNS["boxes"]
    ]
    for row, labels in zip(rows, COLUMNS["labels"], strict=True):
        row["objects"] |= {"category": [int(each == "dog") for each in labels], "id": list(range(7, 7 + len(labels)))}
    data = ak.data.table(
        pa.Table.from_pylist(rows), image=ak.data.Image("image"), boxes=Boxes("objects.bbox", "xywh"),
        labels=Label("objects.category", ["cat", "dog"]), ids=PerObject("objects.id"),
    )  # fmt: skip
    assert [each["ids"].tolist() for each in assert_as_columns(data)] == [[], [7], [7]]


ROW_FOR_EACH_BOX = """\
file;x1;y1;x2;y2;class;width;nose_x;nose_y
a.png;;;;;;40;;
b.png;2;4;10,5;8;dog;40;3;5
c.png;1;1;5;5;dog;40;2;2
b.png;30;5;40;15;cat;40;33;7
"""


def test_a_row_for_each_box(root):
    def table(group, **more):
        return ak.data.table(root / "t.csv", image=FILE, boxes=Boxes(["x1", "y1", "x2", "y2"], group=group), **more)

    (root / "t.csv").write_text(ROW_FOR_EACH_BOX)
    samples = assert_as_columns(table(True, labels="class", width="width", nose=Keypoints(["nose_x", "nose_y"], "xy")))
    assert [each["nose"].tolist() for each in samples] == [[], [[[16, 5]]], [[[17, 2]]]]
    assert [len(each["boxes"]) for each in samples_of(table(False))] == [0, 1, 1, 1]
    with pytest.raises(ValueError, match=r"3 and .*5 have the same image\. Give Boxes group=True"):
        table(None)
    with pytest.raises(ValueError, match="have the same image, but differ in kind"):
        table(True, kind="class")


def test_wrap_takes_a_detectors_targets_with_one_call_for_each_item():
    class Items:
        calls = 0

        def __len__(self):
            return 3

        def __getitem__(self, index):
            Items.calls += 1
            boxes = np.reshape(COLUMNS["boxes"][index], (-1, 4))
            masks = np.ones((len(boxes), 20, 40), bool)
            return Image.fromarray(PIXELS), {"boxes": boxes, "labels": COLUMNS["labels"][index], "masks": masks}

    loader = ak.Loader(data := ak.data.wrap(Items()), None, 3, device="cpu")
    assert [each["masks"].shape for each in assert_as_columns(data)] == [(0, 20, 20), (1, 20, 20), (1, 20, 20)]
    before = Items.calls
    assert data[1]["masks"].all() and Items.calls - before == 1 and len(loader) == 1


def test_wrap_takes_torchvisions_coco(data, poses):
    datasets = pytest.importorskip("torchvision.datasets")
    plain = datasets.CocoDetection(poses["file_root"], poses["annotations_file"])
    fields = {"boxes": Boxes("1.bbox", "xywh"), "masks": InstanceMasks("1.segmentation")}
    for wrapped in (
        ak.data.wrap(plain, image=0, keypoints=Keypoints("1.keypoints", "xyv"), **fields),
        ak.data.wrap(datasets.wrap_dataset_for_transforms_v2(plain, ["boxes", "masks"])),
    ):
        for name in wrapped.fields:
            np.testing.assert_allclose(wrapped[3][name], data[3][name], atol=1e-4)


def test_arrays_with_keypoints_and_a_mask():
    images, points = np.zeros((2, 3, 20, 40), np.float32), np.arange(12.0).reshape(2, 3, 2)
    data = ak.data.arrays(image=images, mask=np.zeros((2, 20, 40), np.uint8), keypoints=points)
    results = samples_of(data, [T.Resize((40, 20)), T.RandomVerticalFlip(1)])
    np.testing.assert_allclose([each["keypoints"] for each in results], points * [0.5, -2] + [0, 39])


def test_a_mosaic_takes_masks_along_and_fills_them_with_0():
    masks = np.arange(1, 5, dtype=np.uint8)[:, None, None] * np.ones((4, 6, 6), np.uint8)
    data = ak.data.arrays(image=masks[..., None].repeat(3, axis=3), mask=masks)
    for sample in samples_of(data, [T.Mosaic(16)]):
        assert set(sample["mask"].ravel()) == {0, 1, 2, 3, 4}
        np.testing.assert_array_equal(sample["image"][1], np.where(sample["mask"], sample["mask"], 114))


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ('"[[1, 2, 3]]",[0]', "its boxes must be four finite numbers"),
        ('"[[1, 2, 3, 4]]","[0, 1]"', "has 1 boxes, 2 labels"),
        ('"[[1, 2, 3, 4]]",[0.5]', "among its labels is 0.5"),
    ],
)
def test_a_bad_cell_gives_its_row(root, cells, message):
    (root / "t.csv").write_text(f'file,boxes,labels\na.png,"[[1, 2, 3, 4]]",[0]\nb.png,{cells}\n')
    data = ak.data.table(root / "t.csv", image=FILE, boxes="boxes", labels="labels")
    with pytest.raises(ak.SampleError, match=rf"b\.png: .*{message}.*t\.csv.*3"):
        samples_of(data)
    assert [each["name"] for each in samples_of(data, on_error="skip")] == ["a.png"]


def test_objects_need_an_image():
    with pytest.raises(ValueError, match="boxes must lie on an image"):
        ak.data.table(COLUMNS, boxes=Boxes("boxes"))
