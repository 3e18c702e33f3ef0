"""Boxes, labels, instance masks and keypoints move as ``torchvision.transforms.v2`` moves them."""

import numpy as np
import pytest

from arraykit import transforms as T
from arraykit.ops.boxes.canvas import Canvas
from tests.detection.samples import samples_of


@pytest.fixture(scope="module")
def v2():
    return pytest.importorskip("torchvision.transforms.v2")


@pytest.fixture(scope="module")
def originals(v2, poses):
    """The samples as torchvision and pycocotools read them."""
    from torchvision import datasets, tv_tensors

    pytest.importorskip("pycocotools")
    plain = datasets.CocoDetection(poses["file_root"], poses["annotations_file"])
    samples = []
    for image, target in datasets.wrap_dataset_for_transforms_v2(plain, ["image_id", "boxes", "labels", "masks"]):
        points = np.float32([each["keypoints"] for each in plain.coco.imgToAnns[target.pop("image_id")]])
        target["keypoints"] = tv_tensors.KeyPoints(points.reshape(-1, 3, 3)[..., :2], canvas_size=image.size[::-1])
        samples.append({"image": v2.functional.to_image(image), **target})
    return samples


@pytest.fixture
def moves(monkeypatch):
    """The moves that the objects make, which tell what was drawn."""
    seen, moved = [], Canvas.moved
    monkeypatch.setattr(Canvas, "moved", lambda scene, move: seen.append(move) or moved(scene, move))
    return seen


def assert_same(ours, theirs, wrong_pixels=0):
    """A warp may round a pixel that lies between two others the other way, as torch computes in float32."""
    assert ours["image"].shape == theirs["image"].shape
    assert np.array([0, 7, 8, 90])[ours["labels"]].tolist() == theirs["labels"].tolist()
    np.testing.assert_allclose(ours["boxes"], theirs["boxes"], atol=2e-3)
    np.testing.assert_allclose(ours["keypoints"][..., :2], theirs["keypoints"], atol=2e-3)
    assert ours["keypoints"][..., 2].tolist() == [[2, 1, 2]] * len(ours["boxes"])
    assert ours["masks"].shape == theirs["masks"].shape
    assert np.count_nonzero(ours["masks"] != theirs["masks"].numpy()) <= wrong_pixels


def whole_objects(sample):
    """torchvision drops only what it is told to."""
    return sample["labels"], sample["keypoints"]


RECIPES = {
    "nothing": lambda t: [t.Identity()],
    "flips": lambda t: [t.RandomHorizontalFlip(1), t.RandomVerticalFlip(1)],
    "smaller": lambda t: [t.Resize(37)],
    "larger": lambda t: [t.Resize((131, 203))],
    "by centres": lambda t: [t.Resize((50, 77), t.InterpolationMode.NEAREST_EXACT)],
    "two resizes": lambda t: [t.Resize(41), t.RandomHorizontalFlip(1), t.RandomShortestSize([90], 110)],
    "jitter": lambda t: [t.ScaleJitter((100, 100), (0.7, 0.7))],
    "crop": lambda t: [t.CenterCrop((31, 40))],
    "crop that pads": lambda t: [t.CenterCrop((101, 50))],
    "pad": lambda t: [t.Pad([3, -20, 5, 9])],
    "no clamping": lambda t: [t.SetClampingMode(None), t.CenterCrop(30), t.ClampBoundingBoxes(), t.Pad(4)],
    "late clamping": lambda t: [t.SetClampingMode(None), t.CenterCrop(30), t.SetClampingMode("hard"), t.Resize(45)],
    "clamp": lambda t: [t.SetClampingMode(None), t.CenterCrop(30), t.ClampBoundingBoxes("soft"), t.ClampKeyPoints()],
    "sanitize": lambda t: [t.CenterCrop(36), t.Resize(50), t.SanitizeBoundingBoxes(6, 90, whole_objects)],
    "format": lambda t: [t.ConvertBoundingBoxFormat("CXCYWH"), t.CenterCrop(40), t.RandomHorizontalFlip(1)],
    "xywh": lambda t: [t.Resize(50), t.ConvertBoundingBoxFormat("XYWH")],
    "warp: rotation": lambda t: [t.RandomRotation((33, 33))],
    "warp: half a turn": lambda t: [t.RandomRotation((180, 180))],
    "warp: expanded": lambda t: [t.RandomRotation((-21, -21), expand=True)],
    "warp: affine": lambda t: [t.RandomAffine((12, 12), scale=(1.3, 1.3), shear=(8, 8, -5, -5), center=(20, 31))],
    "warp: chain": lambda t: [
        t.Resize(45), t.RandomRotation((50, 50)), t.Pad(3), t.RandomAffine((-9, -9)), t.Resize(70), t.CenterCrop(60),
    ],
}  # fmt: skip


@pytest.mark.parametrize("name", RECIPES)
def test_a_fixed_recipe(v2, data, originals, name):
    theirs = v2.Compose(RECIPES[name](v2))
    for ours, original in zip(samples_of(data, RECIPES[name](T)), originals, strict=True):
        assert_same(ours, theirs(original), wrong_pixels=3 * name.startswith("warp"))


def test_objects_are_the_same_on_every_device(v2, data, originals, device):
    theirs = v2.Compose(RECIPES["sanitize"](v2))
    for ours, original in zip(samples_of(data, RECIPES["sanitize"](T), device), originals, strict=True):
        assert_same(ours, theirs(original))


def applied(function, sample, *arguments, **keywords):
    return {key: each if key == "labels" else function(each, *arguments, **keywords) for key, each in sample.items()}


def entry(values, row):
    return np.broadcast_to(values, 8)[row].item()


def test_random_windows(v2, data, originals, moves):
    results = samples_of(data, [T.RandomResizedCrop((40, 53))], batch_size=8, num_threads=1)
    for row, (ours, original) in enumerate(zip(results, originals, strict=True)):
        across, _, x, _, down, y = (entry(each, row) for each in moves[0].matrix)
        window = map(round, (-y / down, -x / across, 40 / down, 53 / across))
        assert_same(ours, applied(v2.functional.resized_crop, original, *window, [40, 53]))


def test_perspective(v2, data, originals, moves):
    results = samples_of(data, [T.RandomPerspective(0.6, p=0.7)], batch_size=8, num_threads=1)
    for row, (ours, original) in enumerate(zip(results, originals, strict=True)):
        back = np.linalg.inv(np.reshape([entry(each, row) for each in (*moves[0].matrix, *moves[0].divisor)], (3, 3)))
        coefficients = (back / back[2, 2]).ravel()[:8].tolist()
        assert_same(ours, applied(v2.functional.perspective, original, None, None, coefficients=coefficients), 3)
    assert 0 < np.count_nonzero(moves[0].divisor[0]) < 8


def test_elastic(v2, data, originals, moves):
    import torch

    results = samples_of(data, [T.ElasticTransform(200, p=0.7)], batch_size=8, num_threads=1)
    fields = list(map(moves[0].shifts, range(8)))
    assert 0 < sum(each is None for each in fields) < 8
    for ours, original, shifts in zip(results, originals, fields, strict=True):
        if shifts is not None:
            grid = np.moveaxis(shifts, 0, -1)[None] * 2 / np.float32(shifts.shape[:0:-1])
            original = applied(v2.functional.elastic, original, torch.from_numpy(grid))
        assert_same(ours, original, 3)


def test_iou_crop_moves_and_clears_boxes_as_torchvision_does(v2, data, originals, moves):
    results = samples_of(data, [T.RandomIoUCrop()], batch_size=8, num_threads=1)
    for row, (ours, original) in enumerate(zip(results, originals, strict=True)):
        left, top = (-round(entry(moves[0].matrix[place], row)) for place in (2, 5))
        (height, width), boxes = ours["image"].shape[1:], original["boxes"]
        x, y = ((boxes[:, :2] + boxes[:, 2:]) / 2).T
        within = (left < x) & (x < left + width) & (top < y) & (y < top + height)
        drawn = {"top": top, "left": left, "height": height, "width": width, "is_within_crop_area": within}
        assert_same(ours, theirs := applied(v2.RandomIoUCrop().transform, original, drawn))
        np.testing.assert_array_equal(ours["image"], theirs["image"])
    assert any(not box.any() for each in results for box in each["boxes"])


def test_iou_crop_draws_as_torchvision_does(v2, data, originals):
    import torch
    from scipy import stats

    def summary(sample):
        return *sample["image"].shape[1:], int(sample["boxes"].any(1).sum()), float(sample["keypoints"][0, 0, 0])

    torch.manual_seed(0)
    options = {"min_scale": 0.2, "sampler_options": [0, 0.2, 0.4, 1], "trials": 5}
    ours = samples_of(data.subset([0] * 400), [T.RandomIoUCrop(**options)], batch_size=100)
    theirs = [v2.RandomIoUCrop(**options)(originals[0]) for _ in range(400)]
    for pair in zip(*(np.round(list(map(summary, each)), 2).T for each in (ours, theirs)), strict=True):
        assert stats.ks_2samp(*pair, method="asymp").pvalue > 0.001


def test_sanitize_keypoints(v2, data, originals):
    theirs = v2.Compose([v2.CenterCrop(50), v2.SanitizeKeyPoints(lambda s: (s["labels"], s["boxes"], s["masks"]))])
    results = samples_of(data, [T.CenterCrop(50), T.SanitizeKeyPoints()])
    for ours, original in zip(results, originals, strict=True):
        assert_same(ours, theirs(original))
    assert 0 < sum(len(each["boxes"]) for each in results) < 32
