"""Saving, pickling and printing transforms."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pytest

import arraykit as ak
from arraykit import transforms as T
from arraykit.pipeline.saving import sealing
from arraykit.schemas.pipeline_pb2 import TransformFile
from arraykit.transforms.base import CLASSES, parameters_of
from tests.arrays import assert_same_bytes, noise

FIXTURE = Path(__file__).parents[1] / "fixtures" / "transform-v1.pb"
STORED = T.Compose(
    [
        T.Resize(20, "bicubic", max_size=31),
        T.Pad((1, 2), fill={"image": (1, 2, 3), "mask": 255}),
        T.Views(T.RandomResizedCrop(8, scale=(0.1, 0.9)), T.RandomRotation(10, p=0.3)),
        T.Lambda(np.negative, fields="image"),
        T.ToDtype({"image": "float16", "others": None}, scale=True),
        T.Normalize([0.485, 0.456, 0.406], [0.229]),
    ]
)

# A value for each argument that has no default.
REQUIRED = {
    "size": 8, "target_size": (8, 9), "min_size": 4, "max_size": 9, "padding": 2, "degrees": 5, "mean": 0.1, "std": 0.3,
    "dtype": "bfloat16", "transforms": [T.Identity(), T.Pad(1)], "lambd": np.negative, "format": "xywh",
    "clamping_mode": "hard", "order": [1, 0], "bits": 3, "threshold": 100, "sharpness_factor": 2, "kernel_size": 3,
    "quality": 50, "transformation_matrix": np.eye(3), "mean_vector": np.ones(3, np.float32),
    "spacing": (1.5, None, 0.7), "freq_mask_param": 3, "time_mask_param": 4, "num_samples": 2, "length": 5,
}  # fmt: skip


def example(kind):
    if kind is T.IntensityWindow:  # which needs one of two pairs of arguments
        return kind(level=0.1, width=3)
    if kind is T.ResampleAudio:
        return kind(44100, 16000)
    needed = [each for each in parameters_of(kind) if each.default is each.empty and each.name != "types"]
    return kind(*(REQUIRED[each.name] for each in needed))


@pytest.mark.parametrize("name", [name for name in T.__all__ if name in CLASSES])
def test_every_transform_survives_a_file_a_pickle_and_its_repr(name):
    transform = example(CLASSES[name])
    assert T.load(transform.save(), {"negative": np.negative}) == transform
    assert pickle.loads(pickle.dumps(transform)) == transform == copy.deepcopy(transform)
    if name not in ("Lambda", "LinearTransformation"):
        assert eval(repr(transform), vars(T) | {}) == transform


def test_the_first_format_opens_for_ever(tmp_path):
    loaded, pixels = T.load(FIXTURE, {"negative": np.negative}), noise((30, 40, 3), "u1")
    assert loaded == STORED != T.Compose(STORED.transforms[1:])
    for ours, expected in zip(loaded(pixels, seed=1), STORED(pixels, seed=1), strict=True):
        assert_same_bytes(ours, expected)
    assert STORED.save(tmp_path / "again") == (tmp_path / "again").read_bytes()


def changed(change):
    message = TransformFile.FromString(T.Resize(8).save())
    message.ClearField("checksum")
    change(message)
    return sealing.seal(message, None)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (T.Resize(8).save()[:-6], "cut off"),
        (T.Resize(8).save().replace(b"Resize", b"Resiza"), "damaged"),
        (b"", "empty"),
        ((FIXTURE.parent / "pipeline-v1.pb").read_bytes(), "of another kind"),
        (STORED.save(), "pass it as callables={'negative'"),
        (changed(lambda file: setattr(file, "format_version", 2)), "upgrade"),
        (changed(lambda file: setattr(file.transform, "name", "load")), "'load' is unknown"),
        (changed(lambda file: file.transform.arguments.add(key="later")), "no argument 'later'"),
        (changed(lambda file: setattr(file.transform.arguments[0], "integer", -1)), "size must be"),
        (changed(lambda file: file.transform.arguments.pop(0)), "arguments for Resize are wrong"),
    ],
    ids=range(10),
)
def test_a_bad_file_is_named(tmp_path, data, message):
    (tmp_path / "bad").write_bytes(data)
    with pytest.raises(RuntimeError, match=f"cannot use .*bad: .*{message}"):
        T.load(tmp_path / "bad")


def test_what_could_not_be_loaded_is_not_saved():
    class Own(T.Identity):
        pass

    nested = T.Identity()
    for _ in range(24):
        nested = T.Compose([nested])
    assert T.load(nested.save()) == nested
    with pytest.raises(ValueError, match="24 deep"):
        T.Compose([nested]).save()
    with pytest.raises(TypeError, match="Own is not one of"):
        Own().save()


def test_a_loaders_pipeline_serializes_with_every_geometry(photos):
    steps = [T.RandomZoomOut(), T.RandomAffine(9, p=0.5), T.RandomCrop(30, 2), T.ToTensor(), T.ElasticTransform()]
    loader = ak.Loader(ak.data.folder(photos), T.Compose([*steps, T.Normalize(0.1, 0.3)]), 10, device="cpu")
    loaded = ak.Pipeline.deserialize(loader.pipeline.serialize())
    assert_same_bytes(next(iter(loaded)).outputs[0], next(iter(loader))["image"])
