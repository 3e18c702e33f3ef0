"""Boxes, polygons and masks must stay on their objects' pixels."""

import shutil

import numpy as np
import pytest

import arraykit as ak
from arraykit import fn, types
from arraykit.ops.warping import Affine
from tests.arrays import host
from tests.datasets import painted, write_coco
from tests.detection.graphs import assert_on_their_pixels, detection
from tests.pipelines import FLOAT_NCHW, pipeline, take

MASKS = {"masks": True}
SIZE = {"resize_width": 70, "resize_height": 50}
SSD = {"scaling": [0.3, 1], "aspect_ratio": [0.5, 2], "num_attempts": 20}
coin = fn.random.coin_flip

UPRIGHT = {
    "resize": lambda x: fn.resize(x, resize_shorter=45),
    "flip": lambda x: fn.flip(x, horizontal=coin(), vertical=coin()),
    "crop": lambda x: fn.crop(x),
    "random_crop": lambda x: fn.random_crop(x, crop_area_factor=[0.4, 1]),
    "roi_resize": lambda x: fn.roi_resize(x, roi_w=60, roi_h=50, roi_pos_x=0.7, **SIZE),
    "resize_crop_mirror": lambda x: fn.resize_crop_mirror(x, crop_w=70, crop_h=44, mirror=coin(), **SIZE),
    "random_resized_crop": lambda x: fn.random_resized_crop(x, size=48, random_area=[0.4, 1]),
    "a chain": lambda x: fn.crop_mirror_normalize(
        fn.flip(fn.resize(fn.center_crop(x, crop=(56, 70)), **SIZE), horizontal=coin()),
        crop=(40, 50), crop_pos_x=fn.uniform([0, 1]), mirror=coin(), **FLOAT_NCHW,
    ),
    "quarter turn": lambda x: fn.rotate(x, angle=90.0, dest_width=80, dest_height=80),
    "views": lambda x: fn.transpose(fn.pad(fn.rot90(fn.random_window(x, shape=(50, 90))), before=3), perm=(2, 0, 1)),
    "flip of axes": lambda x: fn.flip(x, axes=(0, 1)),
    "some samples": lambda x: fn.flip(fn.flip(x, horizontal=1, when=coin()), axes=0, when=coin()),
    "steps that move nothing": lambda x: fn.python_function(fn.cast(x * 1, dtype="uint8"), function=np.copy),
}  # fmt: skip
SLANTED = {
    "rotate": lambda x: fn.rotate(fn.center_crop(x, crop=(50, 60)), angle=fn.uniform([-60, 60])),
    "some samples turned": lambda x: fn.rotate(x, angle=35.0, when=coin()),
    "warp_affine": lambda x: fn.warp_affine(x, matrix=[0.9, 0.3, -5, -0.2, 1.1, 4], dest_width=90, dest_height=80),
}


@pytest.mark.parametrize("name", [*UPRIGHT, *SLANTED])
def test_they_follow_an_operator(scenes, name):
    (batch,) = pipe = detection(scenes, (UPRIGHT | SLANTED)[name], reader=MASKS)
    assert_on_their_pixels(batch, tight=name in UPRIGHT)
    pipe.build(fuse=False).set_epoch(0)
    assert all(map(np.array_equal, next(iter(pipe)).boxes, batch.boxes))


class Shear(Affine):
    """Not declared, so that the tests of all operators do not meet it."""

    name = "shear"

    def matrix(self, sides):
        return 1, 0.4, -0.2 * sides[0], 0, 1, 0


def test_they_follow_a_new_warp_by_its_matrix_alone(scenes):
    (batch,), (plain,) = detection(scenes, lambda x: x.builder.add(Shear, x), reader=MASKS), detection(scenes)
    assert_on_their_pixels(batch, tight=False)
    assert not any(map(np.array_equal, batch.boxes, plain.boxes))


def test_they_follow_a_policys_warps(scenes):
    """A mask takes only the policy's geometry, and so does an image that is given as one."""

    def graph():
        files, _, _ = fn.readers.coco(**scenes, **MASKS)
        x = fn.decoders.image(files)
        unknown = fn.python_function(x, function=lambda image: image.view(np.int8))
        return fn.rand_augment(x, fn.python_function(unknown, function=lambda image: image.view(np.uint8)))[::-1]

    (batch,), (plain,) = pipeline("cpu", graph, 12), detection(scenes)
    assert_on_their_pixels(batch, tight=False)
    assert 3 < sum(not np.array_equal(a, b) for a, b in zip(batch.boxes, plain.boxes, strict=True)) < 12


def test_they_follow_a_decoders_window_and_limit(scenes):
    def decode(files):
        return fn.decoders.image_random_crop(files, random_area=[0.5, 1], max_decoded_width=50)

    assert_on_their_pixels(*detection(scenes, decode=decode, reader=MASKS))


def sliced(**arguments):
    return lambda files: fn.decoders.image_slice(files, *fn.random_bbox_crop(**arguments)[:2])


@pytest.mark.parametrize("how", [{"decode": sliced(**SSD)}, {"then": fn.ssd_random_crop}], ids=["slice", "operator"])
def test_a_box_aware_crop(device, scenes, how):
    (batch,) = pipe = detection(scenes, device=device, reader=MASKS, **how)
    assert_on_their_pixels(batch, slack=1e-4, complete=False)
    assert all(map(len, batch.boxes)) and (batch.shapes[0][:, :2] < batch.image_sizes).any()
    (again,) = ak.Pipeline.deserialize(pipe.serialize(), num_threads=1).build(fuse=False)
    assert np.array_equal(host(again.outputs[0]), host(batch.outputs[0]))
    assert all(map(np.array_equal, again.boxes, batch.boxes))


@pytest.mark.parametrize("every", [True, False])
def test_a_window_meets_its_limits(scenes, every):
    (whole,) = detection(scenes)
    limits = {"scaling": [0.5, 0.95], "aspect_ratio": [0.8, 1.5], "num_attempts": 50, "allow_no_crop": False}
    decode = sliced(thresholds=0.6, threshold_type="overlap", all_boxes_above_threshold=every, **limits)
    batches, dropped = take(detection(scenes, decode=decode), 5), 0
    for batch in batches:
        down, across = (batch.shapes[0][:, :2] / batch.image_sizes).T
        assert (
            0.49 < min(*down, *across) < max(*down, *across) < 0.96
            and 0.78 < min(across / down) < max(across / down) < 1.53
        )
        for before, after, labels in zip(whole.boxes, batch.boxes, batch.box_labels, strict=True):
            areas = [(boxes[:, 2:] - boxes[:, :2]).prod(axis=1) for boxes in (after, before[labels - 1])]
            assert (min if every else max)(areas[0] / areas[1]) >= 0.6 - 1e-6
            dropped += 3 - len(labels)
    assert bool(dropped) != every and len({batch.shapes[0].tobytes() for batch in batches}) == 5


def test_a_threshold_of_iou_a_fixed_shape_and_a_search_that_fails(scenes):
    (whole,) = detection(scenes)
    (batch,) = detection(scenes, decode=sliced(thresholds=0.5, all_boxes_above_threshold=False, allow_no_crop=False,
                                               scaling=[0.1, 1], aspect_ratio=[0.3, 3], num_attempts=50))  # fmt: skip
    for before, after, labels, shape in zip(whole.boxes, batch.boxes, batch.box_labels, batch.shapes[0], strict=True):
        common, area = ((boxes[:, 2:] - boxes[:, :2]).prod(axis=1) for boxes in (after, before[labels - 1]))
        assert (common / (area + shape[0] * shape[1] - common)).max() >= 0.5 - 1e-6
    (batch,) = detection(scenes, decode=sliced(crop_shape=(40, 30), thresholds=1, allow_no_crop=False))
    assert batch.outputs[0].shape == (12, 30, 40, 3) and all(map(len, batch.boxes))


def test_an_operators_area_and_position_and_its_other_input(scenes):
    def then(x):
        given = {"crop_area_factor": 0.25, "crop_aspect_ratio": 1, "crop_pos_x": 1, "crop_pos_y": 0}
        a, b = fn.ssd_random_crop(x, fn.copy(x), p_threshold=fn.uniform([0, 0.1]), allow_no_crop=False, **given)
        return x, a, fn.python_function(b, function=np.copy)

    (batch,) = detection(scenes, then, batch_size=12)
    whole, a, b = batch.outputs
    assert np.array_equal(a, b) and (abs(batch.shapes[1][:, :2] - batch.image_sizes / 2) <= 0.5).all()
    for slot, ((_, width), (rows, columns, _)) in enumerate(zip(batch.image_sizes, batch.shapes[1], strict=True)):
        assert np.array_equal(a[slot, :rows, :columns], whole[slot, :rows, width - columns : width])


@pytest.mark.parametrize("on_disk", [False, True])
def test_they_are_right_after_a_cache(scenes, tmp_path, on_disk):
    def then(x):
        x = fn.cache(fn.resize(x, resize_shorter=50), directory=tmp_path if on_disk else None)
        return fn.flip(fn.ssd_random_crop(x), horizontal=coin())

    for _ in range(1 + on_disk):
        for batch in take(detection(scenes, then, reader=MASKS), 2):
            assert_on_their_pixels(batch, complete=False)


def test_a_second_readers_images_share_the_window_and_substitutes_bring_their_own_boxes(tmp_path):
    paths = write_coco(tmp_path, [painted(seed) for seed in range(6)])
    shutil.copytree(paths["file_root"], tmp_path / "copies")
    (paths["file_root"] / "03.png").unlink()

    def graph():
        x = fn.decoders.image(fn.readers.coco(**paths, **MASKS)[0])
        x, copy = fn.ssd_random_crop(x, fn.decoders.image(fn.readers.file(tmp_path / "copies")[0]))
        return x, fn.python_function(copy, function=np.copy)

    (batch,) = pipe = pipeline("cpu", graph, 6, on_error="skip")
    assert_on_their_pixels(batch, complete=False)
    assert np.array_equal(*batch.outputs) and pipe.skipped == ["03.png"] and 103 not in batch.image_ids


def test_boxes_and_labels_as_outputs(device, scenes):
    def graph():
        files, boxes, labels = fn.readers.coco(**scenes)
        start, size, boxes, labels = fn.random_bbox_crop(boxes, labels, **SSD)
        return boxes, fn.decoders.image_slice(files, start, size), labels

    (batch,) = pipeline(device, graph, 12)
    assert batch.shapes[0].tolist() == [[len(each), 4] for each in batch.boxes]
    for slot, (count,) in enumerate(batch.shapes[2]):
        for output, expected in ((batch.outputs[0], batch.boxes), (batch.outputs[2], batch.box_labels)):
            assert np.array_equal(host(output)[slot, :count], expected[slot]) and not host(output)[slot, count:].any()


@pytest.mark.parametrize(
    ("then", "message"),
    [
        (fn.fish_eye, "fish_eye: boxes cannot follow it"),
        (fn.mixup, "mixup: boxes cannot follow it"),
        (lambda x: fn.resize_volume(x, size=(9, 9)), "resize_volume: boxes cannot follow it"),
        (lambda x: fn.python_function(x, function=lambda image: image[1:]), "must keep an image's height and width"),
        (lambda x: fn.warp_affine(x, matrix=[1, 1, 0, 1, 1, 0]), "boxes cannot follow a matrix that has no inverse"),
        (lambda x: fn.random_bbox_crop()[0], "give it to fn.decoders.image_slice"),
        (lambda x: fn.random_bbox_crop(x), "its inputs must be the boxes and labels"),
        (lambda x: fn.random_bbox_crop(scaling=[0.9, 1], aspect_ratio=[2, 3]), "no window has both"),
        (lambda x: fn.cache(fn.ssd_random_crop(x)), "cache: it comes after ssd_random_crop"),
    ],
)
def test_what_boxes_cannot_follow(scenes, then, message):
    with pytest.raises((ValueError, ak.SampleError), match=message):
        detection(scenes, then).run()


def test_a_later_output_is_free_and_other_readers_have_no_boxes(scenes):
    assert_on_their_pixels(*detection(scenes, lambda x: (x, fn.fish_eye(x)), reader=MASKS))
    with ak.Pipeline(1):
        files, _ = fn.readers.file(scenes["file_root"])
        x = fn.decoders.image_slice(files, output_type=types.BGR)
        with pytest.raises(ValueError, match="ssd_random_crop: it needs boxes"):
            fn.ssd_random_crop(x)


def test_the_draws_of_a_box_aware_crop_never_change(scenes):
    """Stored pipelines and checkpoints depend on them."""
    decode, then = sliced(**SSD, allow_no_crop=False), lambda x: fn.ssd_random_crop(x, crop_area_factor=[0.2, 0.9])
    assert next(iter(detection(scenes, then, decode=decode, batch_size=4))).shapes[0][:, :2].tolist() == [
        [29, 31],
        [45, 86],
        [58, 57],
        [39, 67],
    ]


def test_boxes_follow_a_perspective_and_refuse_ripples(scenes):
    def warped(x):
        return fn.warp_perspective(x, perspective=[1.1, 0.1, 2, 0, 1.2, -1, 0.003, -0.002, 1], when=coin())

    (batch,) = detection(scenes, warped)
    for image, boxes in zip(batch.outputs[0], batch.boxes, strict=True):
        covered = np.zeros(image.shape[:2], bool)
        for left, top, right, bottom in np.rint(boxes).astype(int):
            covered[max(top - 1, 0) : bottom + 1, max(left - 1, 0) : right + 1] = True
        assert not image[~covered].any() and image[covered].any()
    with pytest.raises(ValueError, match="water: boxes cannot follow it"):
        detection(scenes, fn.water).build()
