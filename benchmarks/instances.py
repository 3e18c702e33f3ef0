"""The parts of the detection recipes in ``cases/recipes.py``: annotations, torchvision's side, and the checks."""

import contextlib
import json
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

import arraykit as ak
from arraykit import transforms
from benchmarks import photos
from benchmarks.cases.detection import annotate

MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
CORNERS = 24


def with_polygons(path: Path) -> Path:
    """Gives each box a ragged round polygon, with about as many corners as COCO's have."""
    document, rng = json.loads(path.read_text()), np.random.default_rng(0)
    angles = np.arange(CORNERS) * 2 * np.pi / CORNERS
    for id, annotation in enumerate(document["annotations"]):
        corners = rng.uniform(0.7, 1, (CORNERS, 1)) * np.stack([np.cos(angles), np.sin(angles)], axis=1)
        corners = annotation["bbox"][:2] + (corners - corners.min(0)) / np.ptp(corners, 0) * annotation["bbox"][2:]
        annotation |= {"id": id, "segmentation": [corners.round(2).ravel().tolist()]}
    path.write_text(json.dumps(document))
    return path


class TensorCoco:
    """A data set for a DataLoader. It decodes to a uint8 tensor, and all of an image's masks in one call."""

    def __init__(self, path: Path, transform: Callable[[Any], Any]) -> None:
        document = json.loads(path.read_text())
        self._paths, self._transform = [path.parent / each["file_name"] for each in document["images"]], transform
        self._annotations: list[list[Any]] = [[] for _ in self._paths]
        for each in document["annotations"]:
            self._annotations[each["image_id"]].append(each)

    def __len__(self) -> int:
        return len(self._paths)

    def __getitem__(self, index: int) -> dict[str, Any]:
        import torch
        from pycocotools import mask
        from torchvision import io, tv_tensors

        image, annotations = io.decode_image(str(self._paths[index]), "RGB"), self._annotations[index]
        runs = mask.frPyObjects([each["segmentation"][0] for each in annotations], *image.shape[1:])
        boxes = torch.tensor([each["bbox"] for each in annotations])
        boxes[:, 2:] += boxes[:, :2]
        return self._transform(
            {
                "image": tv_tensors.Image(image),
                "boxes": tv_tensors.BoundingBoxes(boxes, format="XYXY", canvas_size=image.shape[1:]),
                "labels": torch.tensor([each["category_id"] for each in annotations]),
                "masks": tv_tensors.Mask(torch.from_numpy(mask.decode(runs)).permute(2, 0, 1).contiguous()),
            }
        )


def collate(samples: list[dict[str, Any]]) -> dict[str, Any]:
    import torch

    batch: dict[str, Any] = {name: [each[name] for each in samples] for name in samples[0]}
    return batch | {"image": torch.stack(batch["image"])}


def zoom_and_crop(module: Any) -> list[Any]:
    """SSD's augmentation, as in torchvision's guide to instance segmentation, and then one size."""
    from torchvision import tv_tensors

    return [
        module.RandomPhotometricDistort(), module.RandomZoomOut(fill={tv_tensors.Image: (123, 117, 104), "others": 0}),
        module.RandomIoUCrop(), module.RandomHorizontalFlip(), module.Resize((640, 640)),
    ]  # fmt: skip


def scale_jitter(module: Any) -> list[Any]:
    """The large-scale jitter of torchvision's Mask R-CNN."""
    return [
        module.ScaleJitter((1024, 1024)), module.RandomCrop(1024, pad_if_needed=True), module.RandomHorizontalFlip(),
    ]  # fmt: skip


def composed(module: Any, steps: list[Any]) -> Any:
    import torch

    ending = module.SanitizeBoundingBoxes(), module.ToDtype(torch.float32, scale=True), module.Normalize(MEAN, STD)
    return module.Compose([*steps, *ending])


def check(batch: dict[str, Any]) -> None:
    """Masks lie in their boxes, give or take the pixel of the original that an enlargement has widened."""
    inside = pixels = 0
    for image, boxes, labels, masks in zip(*map(batch.get, ("image", "boxes", "labels", "masks")), strict=True):
        assert masks.shape == (len(boxes), *image.shape[1:]) and len(labels) == len(boxes) and image.std() < 3
        for (left, top, right, bottom), mask in zip(boxes.int().tolist(), masks.numpy(), strict=True):
            inside += np.count_nonzero(mask[max(top - 12, 0) : bottom + 12, max(left - 12, 0) : right + 12])
            pixels += np.count_nonzero(mask)
    assert inside >= 0.99 * pixels


def check_alike(data: Any, path: Path) -> None:
    """Without the randomness, both give the same."""
    from torchvision.transforms import v2

    ours, theirs = (composed(each, [each.Resize((340, 330)), each.CenterCrop(320)]) for each in (transforms, v2))
    mine, expected = next(iter(ak.Loader(data, ours, device="cpu"))), TensorCoco(path, theirs)[0]
    assert mine["masks"][0].any()
    np.testing.assert_array_equal(mine["masks"][0], expected["masks"])
    np.testing.assert_allclose(mine["boxes"][0], expected["boxes"], atol=1e-2)
    np.testing.assert_allclose(mine["image"][0], expected["image"], atol=2.1 / 255 / min(STD))


@contextlib.contextmanager
def annotated(root: Path) -> Iterator[tuple[Any, Path]]:
    """Our data set of the photos under ``root``, with about seven objects each, and its annotation file."""
    with tempfile.TemporaryDirectory() as folder:
        originals = photos.jpegs(root)
        path = with_polygons(annotate(photos.linked(originals, len(originals), Path(folder))))
        yield ak.data.coco(path, masks=True), path
