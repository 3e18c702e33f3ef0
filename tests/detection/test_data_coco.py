"""``data.coco``."""

import json
import shutil

import numpy as np
import pytest
from PIL import Image

import arraykit as ak
from arraykit.reading.coco_objects import flip_order_of
from tests.datasets import edit_coco, encoded, painted, rectangle, write_coco
from tests.detection.samples import box_of, coco_of, samples_of

BLACK = encoded(np.zeros((20, 30, 3), np.uint8))


@pytest.mark.slow
def test_real_annotations_are_those_of_pycocotools(shared, device):
    tools = pytest.importorskip("pycocotools.coco").COCO(path := shared / "samples/coco/instances.json")
    data = ak.data.coco(path, masks=True, extras=["image_id", "original_size", "area", "iscrowd"])
    for sample in samples_of(data.subset([0, 4]), device=device):
        image, annotations = tools.imgs[int(sample["image_id"])], tools.imgToAnns[int(sample["image_id"])]
        assert sample["name"] == image["file_name"]
        assert sample["original_size"].tolist() == [image["height"], image["width"]]
        assert [data.category_ids[label] for label in sample["labels"]] == [each["category_id"] for each in annotations]
        np.testing.assert_allclose(sample["area"], [each["area"] for each in annotations])
        np.testing.assert_array_equal(sample["masks"], list(map(tools.annToMask, annotations)))


def test_any_polygons_and_runs_give_the_pixels_of_pycocotools(tmp_path):
    tools, rng = pytest.importorskip("pycocotools.mask"), np.random.default_rng(0)
    counts = [[3], [4, 7], [5, 3, 9], [400], [12]] * 4
    shapes = [[rng.uniform(-5, 35, 2 * count).round(2).tolist() for count in each] for each in counts]
    runs = [tools.merge(tools.frPyObjects(each, 20, 30)) for each in shapes]
    shapes += [each | {"counts": each["counts"].decode()} for each in runs]
    data = coco_of(tmp_path, [(BLACK, [{"category_id": 7, "segmentation": each} for each in shapes])], masks=True)
    np.testing.assert_array_equal(data[0]["masks"], [tools.decode(each) for each in runs * 2])


def test_fields_classes_and_dtypes(data):
    assert data.fields == ["image", "boxes", "labels", "masks", "keypoints"] and len(data) == 8
    assert data.classes == ["background", "kind 7", "kind 8", "kind 90"] and data.category_ids == [None, 7, 8, 90]
    assert [data[0][name].dtype for name in data.fields] == ["uint8", "float32", "int64", "uint8", "float32"]
    rest, part = data.split(0.25)
    assert sorted(each["name"] for each in [*samples_of(rest), *samples_of(part)]) == [f"0{i}.png" for i in range(8)]
    assert all(np.array_equal(each["boxes"], data[int(each["name"][:2])]["boxes"]) for each in samples_of(part))


@pytest.mark.parametrize(
    ("options", "labels"),
    [({}, [1, 2, 3]), ({"keep_ids": True}, [7, 8, 90]), ({"classes": ["kind 90", "kind 7", "kind 8"]}, [1, 2, 0])],
)
def test_labels(scenes, options, labels):
    data = ak.data.coco(*scenes.values(), **options)
    assert data[0]["labels"].tolist() == labels and [data.category_ids[label] for label in labels] == [7, 8, 90]


def test_crowds_and_empty_images(tmp_path):
    crowd = {"category_id": 8, "iscrowd": 1, "segmentation": {"size": [20, 30], "counts": [42, 3, 17, 3, 535]}}
    paths = write_coco(tmp_path, [(BLACK, [crowd]), (BLACK, [rectangle(1, 1, 2, 2), crowd]), (BLACK, [])]).values()
    sample = ak.data.coco(*paths, masks=True, extras=["iscrowd"])[1]
    assert sample["iscrowd"].tolist() == [False, True]
    assert sample["boxes"][1].tolist() == box_of(sample["masks"][1]) == [2, 2, 4, 5]
    assert [len(each["boxes"]) for each in samples_of(ak.data.coco(*paths, crowds=False))] == [0, 1, 0]
    assert [each["name"] for each in samples_of(ak.data.coco(*paths, crowds=False, skip_empty=True))] == ["01.png"]


@pytest.mark.parametrize(
    ("annotation", "box"),
    [
        ({"segmentation": [[2, 3, 9, 3, 5, 12.5]]}, [2, 3, 9, 12.5]),
        ({"bbox": [], "keypoints": [4, 5, 2, 0, 0, 0, 9, 8, 1]}, [4, 5, 9, 8]),
        ({"bbox": [10, 8, 8, 4], "attributes": {"rotation": 90.0}}, [12, 6, 16, 14]),  # CVAT's
        ({"bbox": ["25", "-2", "10", "6"]}, [25, 0, 30, 4]),
        ({"bbox": [5, 6, 7, 0]}, [5, 6, 12, 6]),
    ],
)
def test_boxes(tmp_path, annotation, box):
    assert coco_of(tmp_path, [(BLACK, [{"category_id": 7} | annotation])])[0]["boxes"].tolist() == [box]


def test_keypoints_of_several_kinds_are_padded(tmp_path):
    given = [[1, 2, 2, 3, 4, 1], [[5, 6, 2]], None]
    paths = write_coco(tmp_path, [(BLACK, [rectangle(1, 1, 9, 9) | {"keypoints": each} for each in given])])
    edit_coco(paths, lambda document: document["categories"][0].update(keypoints=["left_eye", "right_eye"]))
    data = ak.data.coco(*paths.values(), keypoints=True)
    assert data[0]["keypoints"].reshape(3, 6).tolist() == [[1, 2, 2, 3, 4, 1], [5, 6, 2, 0, 0, 0], [0] * 6]
    assert data.flip_order == [1, 0]


def test_flip_orders_follow_from_names():
    names = [
        "nose",
        "LEye",
        "REye",
        "leftHip",
        "rightHip",
        "paw_r",
        "paw_l",
        "Left ear",
        "Right ear",
        "left only",
        "tail",
    ]
    assert flip_order_of(names) == (0, 2, 1, 4, 3, 6, 5, 8, 7, 9, 10)


@pytest.mark.parametrize(
    ("file", "folder", "keys"),
    [
        ("_annotations.coco.json", ".", {}),
        ("result.json", "images", {}),
        ("annotations/instances_val2017.json", "val2017", {}),
        ("annotations/instances_default.json", "images/default", {}),
        ("lvis_v1_val.json", "val2017", {"file_name": None, "coco_url": "http://example.org/val2017/00.png"}),
    ],
)
def test_images_are_found_where_tools_keep_them(tmp_path, file, folder, keys):
    paths = write_coco(tmp_path / "made", [painted(0)])
    edit_coco(paths, lambda document: document["images"][0].update(keys))
    (path := tmp_path / "set" / file).parent.mkdir(parents=True)
    shutil.move(paths["annotations_file"], path)
    with pytest.raises(FileNotFoundError, match="give the images' folder as root"):
        ak.data.coco(path)
    shutil.copytree(paths["file_root"], tmp_path / "set" / folder, dirs_exist_ok=True)
    assert len(ak.data.coco(path)[0]["boxes"]) == 3


@pytest.mark.parametrize("orientation", range(1, 9))
def test_objects_turn_with_the_pixels(tmp_path, orientation):
    (exif := Image.Exif())[0x0112] = orientation
    data, annotations = painted(1, exif=exif)
    for each in annotations:
        each["keypoints"] = [*each["bbox"][:2], 2]
    sample = coco_of(tmp_path, [(data, annotations)], masks=True, keypoints=True)[0]
    np.testing.assert_array_equal(sample["masks"] * 255, sample["image"])
    for box, mask, ((x, y, _),) in zip(sample["boxes"], sample["masks"], sample["keypoints"].round(), strict=True):
        np.testing.assert_allclose(box, box_of(mask), atol=1e-4)
        assert x in (round(box[0]), round(box[2]) - 1) and y in (round(box[1]), round(box[3]) - 1)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_reads_the_same_in_any_unicode(tmp_path, encoding):
    paths = write_coco(tmp_path, [painted(0)])
    document = json.loads(paths["annotations_file"].read_text())
    document["categories"][0]["name"] = "Möwe"
    paths["annotations_file"].write_text(json.dumps(document, ensure_ascii=False, indent=1), encoding, newline="\r\n")
    assert ak.data.coco(*paths.values()).classes[1] == "Möwe"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bbox": [1, 2, 3]}, r"annotations\[1\]: its bbox must be .* \(id 1\)"),
        ({"category_id": 5}, r"annotations\[1\]: its category_id 5 is that of no category \(id 1\)"),
        ({"keypoints": [1, 2]}, r"annotations\[1\]: its keypoints must be an x, a y and a visibility .* \(id 1\)"),
        ({"segmentation": {"size": [2, 2], "counts": [4]}}, r"instances.json: a mask's size must be .* \(id 1\)"),
    ],
)
def test_a_bad_annotation_is_named_and_its_image_is_never_delivered_without_it(tmp_path, change, message):
    good = rectangle(1, 1, 5, 5) | {"keypoints": [1, 1, 2]}
    data = coco_of(tmp_path, [(BLACK, [good]), (BLACK, [good | change, good])], masks=True, keypoints=True)
    for read in (lambda: data[1], lambda: samples_of(data)):
        with pytest.raises(ak.SampleError, match=message):
            read()
    assert [each["name"] for each in samples_of(data, on_error="skip")] == ["00.png"]


def test_asking_for_what_the_file_lacks_is_an_error(tmp_path):
    paths = write_coco(tmp_path, [(BLACK, [rectangle(1, 1, 5, 5) | {"segmentation": []}])]).values()
    for option in ("masks", "keypoints"):
        with pytest.raises(ValueError, match=f"no annotation of .*; leave {option}=True out"):
            ak.data.coco(*paths, **{option: True})
    with pytest.raises(ValueError, match="coco: extras must be"):
        ak.data.coco(*paths, extras=["colour"])


def test_deep_images_keep_their_depth(tmp_path):
    data = coco_of(tmp_path, [(encoded(np.full((20, 30), 999, np.uint16)), [rectangle(1, 2, 3, 4)])], masks=True)
    (sample,) = samples_of(data, [ak.transforms.RandomHorizontalFlip(1)])
    assert sample["image"].max() == 999 and sample["boxes"][0].tolist() == box_of(sample["masks"][0]) == [26, 2, 29, 6]
