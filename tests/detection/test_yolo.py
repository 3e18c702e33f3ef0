"""``data.yolo``."""

import numpy as np
import pytest
from PIL import Image

import arraykit as ak
from tests.datasets import encoded
from tests.detection.samples import box_of, samples_of

pytest.importorskip("yaml")

IMAGE = encoded(np.zeros((20, 40, 3), np.uint8))
LINES, BOXES = "1 0.5 0.5 0.25 0.5\n0 0.25 0.25 0.5 0.5\n", [[15, 5, 25, 15], [0, 0, 20, 10]]
NAMES = "names: [cat, dog]\n"


def written(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return root


def one_image(root, labels, more="", image=IMAGE, **options):
    files = {"data.yaml": f"train: images\n{NAMES}{more}", "images/a.png": image, "labels/a.txt": labels}
    return ak.data.yolo(written(root, files) / "data.yaml", **options)


def test_boxes_and_missing_label_files(tmp_path, device):
    files = {f"images/train/{name}.png": IMAGE for name in ("a", "b", "c", "deep/d.1")}
    files |= {"labels/train/a.txt": LINES, "labels/train/b.txt": "", "labels/train/deep/d.1.txt": LINES}
    data = ak.data.yolo(written(tmp_path, files | {"data.yaml": f"train: images/train\n{NAMES}"}))
    assert data.fields == ["image", "boxes", "labels"] and data.classes == ["cat", "dog"]
    samples = samples_of(data, device=device)
    assert [each["name"] for each in samples] == [name for name in files if name.startswith("images")]
    assert [each["boxes"].tolist() for each in samples] == [BOXES, [], [], BOXES]
    assert samples[0]["labels"].tolist() == [1, 0] and samples[2]["boxes"].shape == (0, 4)


@pytest.mark.parametrize(
    ("description", "folder", "others"),
    [
        ("path: .\nval: images/v\nnames:\n  0: cat\n  1: dog\ndownload: |\n  import os\n", "set/images/v", {}),
        ("path: ../datasets/pets # root\nval: [images/v]\nnc: 2\n" + NAMES, "datasets/pets/images/v", {}),
        ("path: /content/elsewhere\nval: images\\v\ntest:\n" + NAMES, "set/images/v", {}),
        ("val: ../valid/images\nnc: 2\nnames: ['cat', 'dog']\nroboflow:\n  version: 1\n", "set/valid/images", {}),
        ("\ufeffvalid: v\r\nnames:\r\n- cat\r\n- dog\r\n", "set/v", {}),  # labels beside the images
        ("val: v.txt\nnames: {'1': dog, '0': cat}\n", "set/images/v", {"set/v.txt": "./images/v/a.png\r\n\r\n"}),
        ("val: v.txt\n" + NAMES, "set/images/v", {"set/v.txt": "data/images/v/a.png\n"}),  # CVAT's
        ("val: {root}/images\nnames: obj.names\n", "images", {"set/obj.names": "cat\ndog\n"}),
    ],
)
def test_the_usual_descriptions(tmp_path, description, folder, others):
    files = {"set/pets.yaml": description.replace("{root}", str(tmp_path)), f"{folder}/a.png": IMAGE}
    written(tmp_path, files | {f"{folder.replace('images', 'labels')}/a.txt": LINES} | others)
    data = ak.data.yolo(tmp_path / "set/pets.yaml", "val")
    assert len(data) == 1 and data.classes == ["cat", "dog"] and data[0]["boxes"].tolist() == BOXES


def test_names_stay_texts(tmp_path):
    files = {"data.yaml": "train: .\nnames: [no, on, 007, null]", "a.png": IMAGE, "a.txt": LINES}
    assert ak.data.yolo(written(tmp_path, files)).classes == ["no", "on", "007", "null"]


@pytest.mark.parametrize(
    "labels",
    [
        "\ufeff" + LINES.replace("\n", " \r\n\r\n"), LINES.replace(" ", "\t").strip(), LINES.replace(".", ","),
        LINES.replace(" ", ", "), "# made by a tool\n" + LINES.replace("1 ", "1.000000e+00 "),
        "1 0.375 0.25 0.625 0.25 0.5 0.75\n0 0 0 0.5 0 0.5 0.5 0 0.5\n",
    ],
)  # fmt: skip
def test_labels_read_the_same_however_they_were_saved(tmp_path, labels):
    sample = one_image(tmp_path, labels)[0]
    assert sample["boxes"].tolist() == BOXES and sample["labels"].tolist() == [1, 0]


def test_polygons_give_masks(tmp_path):
    sample = one_image(tmp_path, "1 0.25 0.25 0.75 0.25 0.75 0.5 0.25 0.5", masks=True)[0]
    assert box_of(sample["masks"][0]) == sample["boxes"][0].tolist() == [10, 5, 30, 10] and sample["masks"].sum() == 100


@pytest.mark.parametrize(("values", "points"), [(3, "0.5 0.25 2 0.1 0.1 0"), (2, "0.5 0.25 -1 -1")])
def test_keypoints(tmp_path, values, points):
    given = f"0 0.5 0.5 0.5 0.5 {points}", f"kpt_shape: [2, {values}]\nflip_idx: [1, 0]"
    data = one_image(tmp_path, *given, keypoints=True)
    assert data[0]["keypoints"].tolist() == [[[20, 5, 2], [0, 0, 0]]] and data.flip_order == [1, 0]
    assert one_image(tmp_path, *given)[0]["boxes"].tolist() == [[10, 5, 30, 15]]


def test_labels_are_of_the_upright_image(tmp_path):
    (exif := Image.Exif())[0x0112] = 6
    sample = one_image(tmp_path, LINES, image=encoded(np.zeros((40, 20, 3), np.uint8), exif=exif))[0]
    assert sample["image"].shape == (3, 20, 40) and sample["boxes"].tolist() == BOXES


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("2 0.5 0.5 0.1 0.1", "its class must be from 0 to 1"),
        ("cat 0.5 0.5 0.1 0.1", "it must be a class's number"),
        ("0 0.5 nan 0.1 0.1", "it must be a class's number"),
        ("0 0.5 0.5 0.1 0.1 0.97", "it has 5 numbers after the class"),
        ("0 20 10 8 4", "its coordinates must be fractions"),
        ("0 0.5 0.5 -0.1 0.1", "its width and height must not be negative"),
    ],
)
def test_a_bad_line_is_named(tmp_path, line, message):
    with pytest.raises(ak.SampleError, match=f"labels/a.txt:4: {message}"):
        samples_of(one_image(tmp_path, f"{LINES}\n{line}"))


@pytest.mark.parametrize(
    ("description", "options", "message"),
    [
        ("train: images\n" + NAMES, {"split": "val"}, r"has no split 'val'; it has \['train'\]"),
        ("train: photos\n" + NAMES, {}, "photos does not exist"),
        ("train: labels\n" + NAMES, {}, "which has no images"),
        ("train: bare\n" + NAMES, {}, "no image of the split 'train' has a label file"),
        ("train: images\nnc: 3\n" + NAMES, {}, "nc in .* must be 2, the number of names"),
        ("train: images\n", {}, "names in .* must be a list"),
        ("train: [images\n" + NAMES, {}, "is not YAML .*line 1"),
        ("train: images\n" + NAMES, {"keypoints": True}, "has no kpt_shape"),
        ("train: images\n" + NAMES, {"masks": True}, "a.txt:1: it is a box, and masks=True needs a polygon"),
    ],
)
def test_a_bad_description_is_named(tmp_path, description, options, message):
    written(tmp_path, {"data.yaml": description, "images/a.png": IMAGE, "labels/a.txt": LINES, "bare/a.png": IMAGE})
    with pytest.raises((ValueError, FileNotFoundError, ak.SampleError), match=message):
        ak.data.yolo(tmp_path, **options)[0]


@pytest.mark.parametrize("label", ["mo\u0308we.txt", "m\xf6we.png.txt"])
def test_a_label_file_is_found_in_other_spellings(tmp_path, label):
    files = {"data.yaml": f"train: images\n{NAMES}", "images/m\xf6we.png": IMAGE, f"labels/{label}": LINES}
    assert ak.data.yolo(written(tmp_path, files))[0]["boxes"].tolist() == BOXES
