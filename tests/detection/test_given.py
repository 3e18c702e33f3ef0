"""Objects that the user gives as values: to a transform that is called, and in ``table`` and ``wrap``."""

import numpy as np
import pytest

from arraykit import transforms as T
from arraykit.data import Boxes, InstanceMasks, Keypoints, PerObject
from tests.detection.samples import samples_of

IMAGE = np.zeros((20, 40, 3), np.uint8)
BOXES = [[2, 4, 10, 8], [30, 5, 40, 15]]
FLIP = T.RandomHorizontalFlip(1)
LEFT_HALF = T.Compose([T.Pad([0, 0, -20, 0]), T.SanitizeBoundingBoxes()])


def test_a_call_gives_the_loaders_values(data, poses):
    recipe = T.Compose([T.RandomRotation((20, 20)), T.CenterCrop(40), T.SanitizeBoundingBoxes(5), T.Resize(33)])
    for index, expected in enumerate(samples_of(data, [recipe])):
        sample = data[index]
        for image in (sample["image"], poses["file_root"] / sample["name"]):
            np.testing.assert_equal(recipe(sample | {"image": image})["masks"], expected["masks"])
        for name, value in recipe(sample).items():
            assert name == "name" or np.allclose(value, expected[name], atol=1e-4), name


@pytest.mark.parametrize(
    "boxes",
    [
        BOXES, np.array(BOXES, np.int32), str(BOXES), str(np.array(BOXES, float)), "(2, 4, 10, 8), (30, 5, 40, 15)",
        "2 4 10 8; 30 5 40 15", np.ravel(BOXES), Boxes([[2, 4, 8, 4], [30, 5, 10, 10]], "xywh"),
        Boxes([[0.15, 0.3, 0.2, 0.2], [0.875, 0.5, 0.25, 0.5]], "cxcywh", normalized=True),
    ],
)  # fmt: skip
def test_boxes_in_any_form(boxes):
    np.testing.assert_allclose(FLIP({"image": IMAGE, "boxes": boxes})["boxes"], [[30, 4, 38, 8], [0, 5, 10, 15]])


def test_all_fields_of_an_object_go_with_it():
    square = [[30, 5, 40, 5, 40, 15, 30, 15]]
    result = LEFT_HALF(
        {
            "image": IMAGE, "boxes": BOXES, "labels": ["cat", "dog"], "area": np.array([32, 100]), "size": (20, 40),
            "track": PerObject([[7, 8], [9, 10]]), "shapes": InstanceMasks([[[2, 4, 10, 4, 10, 8, 2, 8]], square]),
            "keypoints": Keypoints([[3, 5, 2, 4, 6, 1], [31, 6, 2, 0, 0, 0]], "xyv"),
        }
    )  # fmt: skip
    assert result["labels"] == ["cat"] and result["area"].tolist() == [32] and result["track"].tolist() == [[7, 8]]
    assert result["keypoints"].tolist() == [[[3, 5, 2], [4, 6, 1]]] and result["size"] == (20, 40)
    assert (
        result["shapes"].shape == (1, 20, 20) and result["shapes"][0, 4:8, 2:10].sum() == result["shapes"].sum() == 32
    )


def test_keypoints_of_the_whole_image_are_dropped_one_by_one():
    sample = {"image": IMAGE, "keypoints": [[5, 5], [35, 9], [8, 2]]}
    assert LEFT_HALF(sample | {"boxes": BOXES})["keypoints"].tolist() == sample["keypoints"]
    recipe = T.Compose([T.Pad([0, 0, -20, 0]), T.SanitizeKeyPoints()])
    result = recipe(sample | {"boxes": BOXES})
    assert result["keypoints"].tolist() == [[5, 5], [8, 2]] and len(result["boxes"]) == 2
    assert recipe(sample | {"labels": [1, 2, 3]})["labels"].tolist() == [1, 3]
    swapped = T.Compose([FLIP, T.SwapKeyPoints([1, 0, 2])])(sample | {"boxes": BOXES})
    assert swapped["keypoints"].tolist() == [[4, 9], [34, 5], [31, 2]]


def test_a_function_may_come_first():
    recipe = T.Compose([T.Lambda(np.invert), FLIP])
    assert recipe({"image": IMAGE, "boxes": BOXES[:1]})["boxes"].tolist() == [[30, 4, 38, 8]]


def test_torchvisions_tensors():
    v2 = pytest.importorskip("torchvision.transforms.v2")
    import torch
    from torchvision import tv_tensors

    image, masks = torch.zeros(3, 20, 40, dtype=torch.uint8), torch.rand(2, 20, 40) < 0.5
    boxes = tv_tensors.BoundingBoxes([[2.0, 4, 8, 4], [30, 5, 9, 9]], format="XYWH", canvas_size=(20, 40))
    unclamped = tv_tensors.BoundingBoxes(boxes, format="XYWH", canvas_size=(20, 40), clamping_mode=None)
    for given, getter in [
        ((image, {"boxes": boxes, "labels": torch.tensor([4, 5]), "masks": tv_tensors.Mask(masks)}), "default"),
        ((image, unclamped, tv_tensors.Mask(masks), torch.tensor([4, 5])), lambda sample: sample[-1]),
    ]:
        ours, theirs = (
            t.Compose([t.Pad([1, 0, -9, 0]), t.SanitizeBoundingBoxes(2, labels_getter=getter), t.Resize(31)])(*given)
            for t in (T, v2)
        )
        torch.testing.assert_close(list(ours[1:]), list(theirs[1:]))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"boxes": [[1, 2, 3]]}, "its boxes must be four finite numbers"),
        ({"boxes": "10,5 20,5 30,5 40,5"}, "its boxes must be four finite numbers"),
        ({"boxes": [[10, 10, 5, 5]]}, "give Boxes the right format"),
        ({"boxes": [[0.1, 0.1, 0.5, 0.5]]}, "give Boxes normalized=True"),
        ({"boxes": Boxes(BOXES, normalized=True)}, "must be fractions"),
        ({"boxes": BOXES, "labels": [1]}, "but has 2 boxes, 1 labels"),
        ({"boxes": BOXES, "more": Boxes(BOXES)}, "a sample can have one field of boxes"),
        ({"keypoints": [1, 2, 3, 4, 5, 6]}, 'give Keypoints the format "xy" or "xyv"'),
        ({"masks": np.zeros((1, 5, 5))}, r"must have the image's shape, \(20, 40\)"),
        ({"masks": np.arange(800).reshape(1, 20, 40)}, "a label for each pixel is a Mask"),
        ({"ids": PerObject([1])}, "needs Boxes"),
    ],
)
def test_bad_values_are_refused(fields, message):
    with pytest.raises(ValueError, match=message):
        FLIP({"image": IMAGE} | fields)


def test_a_labels_getter_cannot_pick_what_would_be_left_behind():
    sanitize = T.SanitizeBoundingBoxes(labels_getter=lambda sample: (sample["labels"], sample["ids"]))
    with pytest.raises(ValueError, match=r"labels_getter picks ids, .* wrap it in ak\.data\.PerObject"):
        sanitize({"image": IMAGE, "boxes": BOXES, "labels": [1, 2], "ids": [3, 4]})
