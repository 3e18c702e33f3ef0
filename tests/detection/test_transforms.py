"""Objects stay on their pixels through random recipes, and the transforms that torchvision lacks."""

import pickle

import numpy as np
import pytest

import arraykit as ak
from arraykit import fn
from arraykit import transforms as T
from arraykit.device import on_host
from tests.datasets import encoded, rectangle
from tests.detection.samples import box_of, coco_of, samples_of
from tests.pipelines import pipeline

STEPS = [
    T.RandomHorizontalFlip(), T.RandomVerticalFlip(), T.RandomIoUCrop(p=0.8), T.RandomZoomOut(0, (1, 1.5)),
    T.RandomCrop(60, padding=4, pad_if_needed=True), T.RandomRotation(40, expand=True, p=0.6),
    T.RandomAffine(20, (0.1, 0.1), (0.8, 1.2), 10), T.RandomPerspective(interpolation="nearest"),
    T.ElasticTransform(interpolation="nearest", p=0.5), T.Mosaic(90, fill=0, p=0.7),
    T.RandomResizedCrop(64, (0.4, 1), interpolation="nearest"), T.ScaleJitter((70, 70), (0.7, 1.3), "nearest-exact"),
    T.RandomChoice([T.Resize(50, "nearest"), T.Pad(5), T.RandomIoUCrop()]), T.RandomApply([T.CenterCrop(55)]),
]  # fmt: skip


def painted_by_masks(sample):
    """What a ``painted`` image must be, if its masks have followed its pixels."""
    image = np.zeros(sample["image"].shape, np.uint8)
    for label, mask in zip(sample["labels"], sample["masks"], strict=True):
        image[label - 1] |= mask * 255
    return image


@pytest.mark.parametrize("seed", range(12))
def test_masks_stay_on_their_pixels_and_in_their_boxes(scenes, seed):
    steps = [STEPS[index] for index in [seed, *np.random.default_rng(seed).permutation(len(STEPS))[:3]]]
    for sample in samples_of(ak.data.coco(*scenes.values(), masks=True), steps, seed=seed):
        assert len(sample["boxes"]) == len(sample["labels"]) == len(sample["masks"])
        if not (T.Mosaic in map(type, steps) and any("IoU" in repr(step) for step in steps)):  # it drops cleared boxes
            assert np.count_nonzero(painted_by_masks(sample) != sample["image"]) <= 8, steps
        if not any(name in repr(steps) for name in ("IoU", "Elastic")):
            for box, mask in zip(sample["boxes"], sample["masks"], strict=True):
                assert not mask.any() or ((box - box_of(mask)) * [1, 1, -1, -1] < 3).all(), steps


def test_a_mosaic_is_four_images_around_a_point(data, device):
    plain, results = samples_of(data), samples_of(data, [T.Mosaic((120, 200), (0.3, 0.3))], device, batch_size=8)
    for row, sample in enumerate(results):
        canvas, boxes, points, labels = np.full((3, 400, 500), 114), [], [], []
        for part in range(4):
            own = plain[row - part]
            height, width = own["image"].shape[1:]
            top, left = 36 - height * (part < 2), 60 - width * (part % 2 == 0)
            canvas[:, 100 + top :, 100 + left :][:, :height, :width] = own["image"]
            moved = (own["boxes"] + [left, top] * 2).clip(0, [200, 120] * 2)
            kept = (moved[:, 2:] > moved[:, :2]).all(axis=1)
            boxes.extend(moved[kept])
            labels.extend(own["labels"][kept])
            points.extend(own["keypoints"][kept] + [left, top, 0])
        np.testing.assert_array_equal(sample["image"], canvas[:, 100:220, 100:300])
        np.testing.assert_allclose(sample["boxes"], boxes, atol=1e-4)
        np.testing.assert_allclose(sample["keypoints"], points, atol=1e-4)
        assert sample["labels"].tolist() == labels and sample["name"] == plain[row]["name"]


def test_a_mosaic_by_chance_leaves_the_others_alone_and_takes_planes(data):
    steps = [T.Resize((20, 24)), T.Normalize([0.5], [0.25])]
    plain, results = samples_of(data, steps), samples_of(data, [*steps, T.Mosaic(fill=-9, p=0.5)])
    assert {each["image"].shape for each in results} == {(3, 20, 24), (3, 40, 48)}
    for before, after in zip(plain, results, strict=True):
        if after["image"].shape == before["image"].shape:
            assert all(np.array_equal(before[name], after[name]) for name in before)


def test_fn_has_the_mosaic_with_rocals_boxes_masks_and_polygons(scenes, device):
    def graph():
        x = fn.decoders.image(fn.readers.coco(**scenes, masks=True)[0])
        return fn.sanitize_boxes(fn.mosaic(fn.iou_crop(x, scale=(0.9, 1)), size=(90, 100), fill_value=0), min_size=3)

    batch = next(iter(pipeline(device, graph, 6)))
    for row, image in enumerate(on_host(batch.outputs[0])):
        assert len(batch.boxes[row]) > 3 and (batch.boxes[row][:, 2:] - batch.boxes[row][:, :2]).min() >= 3
        for box, label, mask, (polygon,) in zip(
            batch.boxes[row], batch.box_labels[row], batch.masks[row], batch.polygons[row], strict=True
        ):
            assert box.tolist() == box_of(mask) == [*polygon.min(axis=0), *polygon.max(axis=0)]
            assert image[..., label - 1][mask > 0].all()


def test_swapped_keypoints_keep_left_on_the_left(tmp_path):
    face = rectangle(2, 2, 12, 8) | {"keypoints": [8, 7, 2, 11, 4, 2, 5, 4, 1, 0, 0, 0]}
    data = coco_of(tmp_path, [(encoded(np.zeros((12, 20, 3), np.uint8)), [face])] * 16, keypoints=True)
    swap = T.SwapKeyPoints([0, 2, 1, 3])
    results = samples_of(data, [T.RandomHorizontalFlip(), swap, T.RandomHorizontalFlip(), swap, swap])
    assert {tuple(each["keypoints"].ravel()) for each in results} == {
        (8, 7, 2, 11, 4, 2, 5, 4, 1, 0, 0, 0),
        (11, 7, 2, 14, 4, 1, 8, 4, 2, 0, 0, 0),
    }
    with pytest.raises(ak.SampleError, match="order has 2 places, but an object has 4 keypoints"):
        samples_of(data, [T.SwapKeyPoints([1, 0])])


def test_images_without_objects_pass_every_transform(tmp_path):
    image = encoded(np.zeros((30, 40, 3), np.uint8))
    annotated = rectangle(2, 2, 12, 8) | {"keypoints": [8, 7, 2]}
    data = coco_of(tmp_path, [(image, [])] * 5 + [(image, [annotated])], masks=True, keypoints=True)
    tidying = [T.SanitizeBoundingBoxes(), T.ClampKeyPoints(), T.SanitizeKeyPoints(), T.SwapKeyPoints([0])]
    steps = [T.RandomIoUCrop(sampler_options=[0.5]), *STEPS[5:10], *tidying, T.Resize((9, 8))]
    shapes = {name: np.shape(value) for name, value in samples_of(data, steps)[0].items()}
    assert shapes == {
        "image": (3, 9, 8), "boxes": (0, 4), "labels": (0,), "masks": (0, 9, 8), "keypoints": (0, 1, 3), "name": (),
    }  # fmt: skip


RECIPE = T.Compose(
    [T.RandomIoUCrop(), T.SanitizeBoundingBoxes(2), T.Resize((24, 24)), T.RandomHorizontalFlip(), T.ClampKeyPoints()]
)


def test_tidying_costs_no_pass(data):
    plan = ak.Loader(data, RECIPE, device="cpu").explain()
    assert plan.count("pass over") == 1 and "only the window that is used" in plan


def test_a_recipe_is_saved_serialized_cached_and_the_same_on_any_threads(data, tmp_path):
    recipe = T.Compose([RECIPE, T.Mosaic(40), T.SwapKeyPoints([1, 0, 2]), T.ConvertBoundingBoxFormat("xyxy")])
    recipe.save(tmp_path / "recipe.pb")
    assert T.load(tmp_path / "recipe.pb") == recipe
    loader = ak.Loader(data, recipe, 4, shuffle=True, device="cpu", num_threads=1)
    restored = next(iter(ak.Pipeline.deserialize(loader.pipeline.serialize()))).objects
    other = next(
        iter(pickle.loads(pickle.dumps(ak.Loader(data, recipe, 4, shuffle=True, device="cpu", num_threads=3))))
    )
    first = next(iter(loader))
    for name in ("boxes", "labels", "masks", "keypoints"):
        assert all(map(np.array_equal, first[name], restored[name]))
        assert all(map(np.array_equal, first[name], other[name]))

    cached = ak.Loader(data, T.Compose([T.Resize(30), T.Cache(), T.CenterCrop(20)]), 8, device="cpu")
    expected = samples_of(data, [T.Resize(30), T.CenterCrop(20)])
    for batch in (*cached, *cached):
        assert all(np.array_equal(ours, each["masks"]) for ours, each in zip(batch["masks"], expected, strict=True))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: T.SanitizeBoundingBoxes(0), "SanitizeBoundingBoxes: min_size must be"),
        (lambda: T.RandomIoUCrop(0.9, 0.5), r"RandomIoUCrop: \(min_scale, max_scale\) must be"),
        (lambda: T.ConvertBoundingBoxFormat("XYWHR"), "turned boxes are not supported"),
        (lambda: T.ConvertBoundingBoxFormat("xywh", p=0.5), "all samples must have one format"),
        (lambda: T.SetClampingMode("auto"), "SetClampingMode: clamping_mode must be"),
        (lambda: T.SwapKeyPoints([]), "each once"),
        (lambda: T.SwapKeyPoints([0, 0]), "each once"),
        (lambda: T.SanitizeKeyPoints(), "the samples have no keypoints, only the fields image, boxes, labels"),
        (lambda: T.Mosaic(fill=(1, 2, 3)), "one number for all channels"),
        (lambda: T.Mosaic(fill=300), "uint8 can hold, got 300"),
        (lambda: T.Compose([T.Mosaic(), T.Cache()]), "must come before mosaic|comes after mosaic"),
        (lambda: T.FiveCrop(8), "boxes"),
        (lambda: T.Pad(2, padding_mode="reflect"), "constant"),
    ],
)
def test_what_cannot_work_is_refused(scenes, make, message):
    with pytest.raises(ValueError, match=message):
        samples_of(ak.data.coco(*scenes.values()), [make()])


def test_transforms_of_objects_need_objects(photos):
    with pytest.raises(ValueError, match="RandomIoUCrop: the samples have no boxes"):
        samples_of(ak.data.folder(photos), [T.RandomIoUCrop()])
    with pytest.raises(ValueError, match="for classification use CutMix"):
        samples_of(ak.data.folder(photos), [T.Mosaic()])


def test_rocals_boxes_follow_a_perspective_but_its_polygons_cannot(scenes):
    def graph(masks=False):
        return fn.random_perspective(fn.decoders.image(fn.readers.coco(**scenes, masks=masks)[0]))

    batch = next(iter(pipeline("cpu", graph, 6)))
    for image, boxes in zip(batch.outputs[0], batch.boxes, strict=True):
        np.testing.assert_allclose(boxes, [box_of(plane > 127) for plane in np.moveaxis(image, 2, 0)], atol=2)
    with pytest.raises(ValueError, match=r"polygons cannot follow it; use arraykit\.data\.coco"):
        next(iter(pipeline("cpu", lambda: graph(masks=True), 6)))
