"""Reading COCO's files."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

import arraykit as ak
from arraykit import fn, types
from arraykit.ops.boxes import outlines
from tests.datasets import edit_coco, encoded, painted, rectangle, write_coco
from tests.detection.graphs import assert_on_their_pixels, detection
from tests.processes import run_command

BLANK = encoded(np.zeros((20, 30, 3), np.uint8))
MASKS = {"masks": True}


def first(paths, batch_size=1, on_error="raise", **reader):
    return next(iter(detection(paths, reader=reader, batch_size=batch_size, on_error=on_error)))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_the_real_sample_is_as_in_pycocotools(shared):
    root = shared / "samples" / "coco"
    theirs = pytest.importorskip("pycocotools.coco").COCO(root / "instances.json")
    batch = first({"annotations_file": root / "instances.json", "file_root": root / "images"}, 6, **MASKS, ltrb=False)
    assert batch.image_ids.tolist() == theirs.getImgIds()
    for slot, id in enumerate(theirs.getImgIds()):
        objects, image = theirs.imgToAnns[id], theirs.imgs[id]
        assert batch.names[slot] == image["file_name"]
        assert batch.image_sizes[slot].tolist() == [image["height"], image["width"]]
        assert batch.boxes[slot].tolist() == [each["bbox"] for each in objects]
        assert batch.box_labels[slot].tolist() == [each["category_id"] for each in objects]
        assert np.array_equal(batch.masks[slot], [theirs.annToMask(each) for each in objects])
        polygons = [each["segmentation"] if isinstance(each["segmentation"], list) else [] for each in objects]
        assert [[each.ravel().tolist() for each in row] for row in batch.polygons[slot]] == polygons


_POLYGON = st.lists(st.tuples(st.integers(-500, 3500), st.integers(-500, 2500)), min_size=3, max_size=9)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@given(st.lists(_POLYGON, min_size=1, max_size=3))
def test_polygons_and_runs_give_the_pixels_of_pycocotools(hundredths):
    tools = pytest.importorskip("pycocotools.mask")
    polygons = [np.array(each) / 100 for each in hundredths]
    runs = tools.merge(tools.frPyObjects([each.ravel().tolist() for each in polygons], 20, 30))
    shapes = outlines.of_polygons(polygons), outlines.of_runs([20, 30], runs["counts"].decode(), (20, 30))
    outlines.draw_masks(shapes, np.array([[1.0, 0, 0, 0, 1, 0, 20, 30]]), masks := np.zeros((2, 20, 30), np.uint8))
    assert (masks == tools.decode(runs)).all()


@pytest.fixture
def mixed(tmp_path):
    """An image with a crowd, a box of no area and one that juts out; and an image with nothing."""
    crowd = rectangle(0, 0, 2, 20, 90) | {"iscrowd": 1, "segmentation": {"size": [20, 30], "counts": [0, 40, 560]}}
    objects = [rectangle(1, 2, 10, 5, 8), rectangle(4, 4, 0, 9), crowd, rectangle(25, 15, 10, 10)]
    return write_coco(tmp_path, [(BLANK, objects), (BLANK, [])])


def test_order_crowds_and_what_is_empty(mixed):
    batch = first(mixed, 2, **MASKS, pixelwise_masks=True)
    assert batch.boxes[0].tolist() == [[1, 2, 11, 7], [0, 0, 2, 20], [25, 15, 30, 20]]
    assert batch.box_labels[0].tolist() == [2, 3, 1] and batch.crowds[0].tolist() == [False, True, False]
    assert (batch.boxes[1].shape, batch.masks[1].shape, batch.labels.tolist()) == ((0, 4), (0, 20, 30), [2, 0])
    expected = np.zeros((20, 30))
    expected[2:7, 1:11], expected[:, :2], expected[15:, 25:] = 2, 3, 1
    assert np.array_equal(batch.pixelwise_masks, [expected, 0 * expected])
    assert first(mixed, 2, skip_empty=True).names == ["00.png"]
    assert detection(mixed).classes == ["background", "kind 7", "kind 8", "kind 90"]


def test_other_forms_of_boxes_and_labels(mixed):
    batch = first(mixed, ltrb=False, ratio=True, avoid_class_remapping=True, **MASKS)
    assert np.allclose(batch.boxes[0][0], [1 / 30, 0.1, 1 / 3, 0.25]) and batch.box_labels[0].tolist() == [8, 90, 7]
    assert np.allclose(batch.polygons[0][0][0][0], [1 / 30, 0.1])


def test_rocals_getters(mixed):
    pipe = detection(mixed, reader=MASKS, batch_size=2)
    assert pipe.rocal_run() == 0 and pipe.get_bounding_box_count() == 3 and pipe._reader == "COCOReader"
    (cords, none), (labels, _) = pipe.get_bounding_box_cords(), pipe.get_bounding_box_labels()
    assert (cords.dtype, cords.shape, none.shape, labels.dtype) == (np.float32, (12,), (0,), np.int32)
    ids, sizes, counts = (np.zeros(size, np.int32) for size in (2, 4, 3))
    pipe.get_image_id(ids), pipe.get_img_sizes(sizes)
    assert ids.tolist() == [100, 101] and sizes.tolist() == [30, 20, 30, 20]
    lengths = np.zeros(pipe.get_mask_count(counts), np.int32)
    [[[polygon], [], [_]], []] = pipe.get_mask_coordinates(lengths, counts)
    assert polygon == [1, 2, 11, 2, 11, 7, 1, 7] and counts.tolist() == [1, 0, 1] and lengths.tolist() == [8, 8]
    with pytest.raises(RuntimeError, match=r"gives no encoded boxes; add fn\.box_encoder"):
        pipe.get_encoded_boxes_and_lables(2, 1)


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
@pytest.mark.parametrize("adjust", [True, False])
@pytest.mark.parametrize("upright", [True, False])
def test_exif_orientation(tmp_path, kind, adjust, upright):
    """The sizes in the file tell for orientations 5 to 8, and the reader's argument for the others."""
    paths = write_coco(tmp_path, [painted(seed) for seed in range(8)])
    for turn, path in enumerate(sorted(paths["file_root"].iterdir()), 1):
        image, exif = Image.open(path), Image.Exif()
        if upright:
            image.getexif()[0x0112] = {6: 8, 8: 6}.get(turn, turn)
            image = ImageOps.exif_transpose(image)
        exif[0x0112] = turn
        path.write_bytes(encoded(np.asarray(image), kind, exif=exif))

    def decode(files):
        return fn.decoders.image(files, adjust_orientation=adjust)

    (batch,) = detection(paths, decode=decode, reader=MASKS | {"annotated_upright": upright}, batch_size=8)
    assert_on_their_pixels(batch, slack=1e-4)
    assert (batch.image_sizes == batch.shapes[0][:, :2]).all()
    (other,) = detection(paths, decode=decode, reader={"annotated_upright": not upright}, batch_size=8)
    assert np.array_equal(other.boxes[4:], batch.boxes[4:])


def test_images_that_were_resized_since(mixed):
    (mixed["file_root"] / "00.png").write_bytes(encoded(np.zeros((40, 60, 3), np.uint8)))
    batch = first(mixed, **MASKS)
    assert batch.boxes[0][0].tolist() == [2, 4, 22, 14] and batch.masks[0][0].sum() == 200
    (mixed["file_root"] / "00.png").write_bytes(encoded(np.zeros((40, 40, 3), np.uint8)))
    with pytest.raises(ak.SampleError, match=r"00\.png: it has 40 x 40 pixels, but .*instances\.json says 30 x 20"):
        first(mixed)


def _as_texts(document):
    for each in document["annotations"]:
        each |= {"image_id": str(each["image_id"]), "category_id": float(each["category_id"])}
        each |= {"bbox": list(map(str, each["bbox"])), "iscrowd": bool(each["iscrowd"]), "extra": {"bbox": None}}
    document["annotations"][0]["segmentation"] = list(map(str, document["annotations"][0]["segmentation"][0]))
    for each in document["images"]:
        each |= {"file_name": ".\\" + each["file_name"], "width": str(each["width"]), "height": None}


@pytest.mark.parametrize(("given", "expected"), [("1", True), ("true", True), ("0", False), ("false", False)])
def test_a_crowd_written_as_text(mixed, given, expected):
    edit_coco(mixed, lambda document: document["annotations"][0].update(iscrowd=given))
    assert first(mixed).crowds[0][0] == expected


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_as_other_tools_save_it(mixed, encoding):
    before, path = first(mixed, **MASKS), mixed["annotations_file"]
    edit_coco(mixed, _as_texts)
    path.write_text(json.dumps(json.loads(path.read_text()), indent=2, sort_keys=True), encoding, newline="\r\n")
    after = first(mixed, **MASKS)
    for name in ("names", "boxes", "box_labels", "crowds", "masks", "image_ids"):
        assert np.array_equal(getattr(after, name), getattr(before, name))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"image_id": 5}, r"its image_id 5 is that of no image \(id 0\)"),
        ({"category_id": "cat"}, "its category_id 'cat' is that of no category"),
        ({"bbox": [1, 2, 3]}, r"its bbox must be x, y, width and height, got \[1, 2, 3\]"),
        ({"bbox": [1, 2, -3, 4]}, "its bbox must be finite, with no negative width"),
        ({"bbox": [1, float("nan"), 3, 4]}, "its bbox must be finite"),
        ({"segmentation": [[1, 2, 3, 4, 5, 6], [1, 2, "x", 4]]}, "its segmentation must be flat lists of x and y"),
        ({"segmentation": [[1, 2], [9, 2], [9, 8]]}, "its segmentation must be flat lists"),
    ],
)
def test_a_bad_annotation_is_named_or_skipped(mixed, change, message):
    edit_coco(mixed, lambda document: document["annotations"][0].update(change))
    with pytest.raises(ak.SampleError, match=rf"instances\.json:annotations\[0\]: {message}"):
        first(mixed, **MASKS)
    (batch,) = pipe = detection(mixed, reader=MASKS, on_error="skip")
    assert batch.box_labels[0].tolist() == [3, 1] and batch.masks[0].sum(axis=(1, 2)).tolist() == [40, 25]
    assert pipe.skipped == [f"{mixed['annotations_file']}:annotations[0]"]


@pytest.mark.parametrize(
    ("segmentation", "message"),
    [
        ({"size": [30, 20], "counts": [600]}, r"a mask's size must be .* \[20, 30\], got \[30, 20\]"),
        ({"size": [20, 30], "counts": [1, 2**31]}, "a mask's counts must be run lengths that add up to 600"),
        ({"size": [20, 30], "counts": "~~~"}, "a mask's counts must be"),
        ([[0, 0, 1e30, 0, 5, 5]], "a polygon must lie within"),
    ],
)
def test_a_bad_mask_fails_its_image(mixed, segmentation, message):
    edit_coco(mixed, lambda document: document["annotations"][0].update(segmentation=segmentation))
    with pytest.raises(ak.SampleError, match=rf"00\.png: in .*instances\.json, {message}"):
        first(mixed, **MASKS)


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"images": [', "is cut off, or is not JSON"), ("[" * 10**5, "not JSON"), ("[]", "with a list of images")],
    ids=["cut", "deep", "results"],
)
def test_a_file_of_another_kind(mixed, text, message):
    mixed["annotations_file"].write_text(text)
    with pytest.raises(ValueError, match=rf"instances\.json .*{message}"):
        first(mixed)


def test_a_checkpoint_covers_the_boxes_and_not_their_path(mixed, tmp_path):
    pipe = detection(mixed, enable_checkpointing=True)
    saved, state = pipe.serialize(), pipe.checkpoint()
    mixed["annotations_file"] = path = mixed["annotations_file"].rename(tmp_path / "moved.json")
    ak.Pipeline.deserialize(saved, annotations_file=path).restore_checkpoint(state)
    edit_coco(mixed, lambda document: document["annotations"][0].update(bbox=[1, 1, 1, 1]))
    with pytest.raises(RuntimeError, match="another data set"):
        ak.Pipeline.deserialize(saved, annotations_file=path).restore_checkpoint(state)


def test_batches_of_one_aspect(tmp_path):
    tall = encoded(np.zeros((30, 20, 3), np.uint8))
    paths = write_coco(tmp_path, [(tall if index % 3 else BLANK, []) for index in range(20)])
    reader = {"aspect_ratio_grouping": True, "random_shuffle": True, "last_batch_policy": types.LAST_BATCH_PARTIAL}
    batches = list(detection(paths, reader=reader, batch_size=3))
    assert sorted(id for batch in batches for id in batch.image_ids) == list(range(100, 120))
    assert [len(set(batch.image_sizes[:, 0])) for batch in batches] == [1] * 6 + [2]


@pytest.mark.slow
def test_the_example(tmp_path):
    assert "boxes" in run_command("examples/detection.py", "--out", tmp_path / "boxes.png")
    assert np.asarray(Image.open(tmp_path / "boxes.png")).std() > 10
