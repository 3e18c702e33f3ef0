"""Calling a transform on one sample."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

import arraykit as ak
from arraykit import transforms as T
from arraykit.transforms import calling
from tests.arrays import assert_same_bytes, host, noise
from tests.pipelines import photo, pillow

EVALUATION = T.Compose([T.Resize(30), T.CenterCrop(24), T.Normalize([0.4, 0.5, 0.6], [0.2])])
TRAINING = T.Compose([T.RandomResizedCrop(16, interpolation="nearest"), T.RandomHorizontalFlip()])


def test_every_form_of_an_image_gives_the_loaders_values(photos):
    batch = next(iter(ak.Loader(ak.data.folder(photos), EVALUATION, 10, device="cpu")))
    for name, expected in zip(batch["name"], batch["image"], strict=True):
        path, pixels = photos / name, pillow(photos / name)
        for given in (path, str(path), path.read_bytes(), Image.open(path), pixels, pixels.transpose(2, 0, 1)):
            assert_same_bytes(EVALUATION(given), expected)


def test_an_array_comes_back_on_its_device(xp):
    pixels = np.asarray(photo(40, 33))
    result = EVALUATION(xp.asarray(pixels))
    assert isinstance(result, xp.ndarray)
    assert_same_bytes(host(result), EVALUATION(pixels))


def test_one_graph_serves_all_sizes_but_not_other_arguments(photos, monkeypatch):
    built, build = [], calling._Program
    monkeypatch.setattr(calling, "_Program", lambda *arguments: built.append(1) or build(*arguments))
    transform = T.Compose([T.Resize((11, 13))])
    assert {transform(path).shape for path in photos.rglob("*.jpg")} == {(3, 11, 13)} and len(built) == 1
    transform.transforms[0].size = 7, 5
    assert transform(next(photos.rglob("*.jpg"))).shape == (3, 7, 5) and len(built) == 2


def test_each_file_is_decoded_as_what_it_is(tmp_path):
    deep, transform = noise((9, 8), "u2"), T.RandomVerticalFlip(1)
    photo(8, 9).save(tmp_path / "photo.png")
    Image.fromarray(deep).save(tmp_path / "deep.png")
    np.save(tmp_path / "array.npy", deep)
    for name in ("photo.png", "deep.png", "array.npy", "photo.png"):
        expected = np.asarray(photo(8, 9)).transpose(2, 0, 1) if name == "photo.png" else deep[None]
        assert_same_bytes(transform(tmp_path / name), expected[:, ::-1])
    assert transform(ak.data.Image(tmp_path / "photo.png", mode="L")).shape == (1, 9, 8)
    assert transform(ak.data.Image(photo(8, 9), mode="L")).shape == (1, 9, 8)


def test_fields_share_their_draws_and_keep_their_form(tmp_path):
    pixels = noise((30, 41, 3), "u1")
    Image.fromarray(pixels[..., 0]).convert("P").save(tmp_path / "mask.png")
    for mask in (
        pixels[..., 0],
        pixels[..., 0].astype(np.int64),
        Image.fromarray(pixels[..., 0]),
        tmp_path / "mask.png",
    ):
        result = TRAINING({"id": "a.jpg", "image": pixels, "target": {"mask": mask, "tags": [1, 2]}})
        assert list(result) == ["id", "image", "target"] and result["target"]["tags"] == [1, 2]
        np.testing.assert_array_equal(result["target"]["mask"], result["image"][0])
    image, mask, label = TRAINING(Image.fromarray(pixels), ak.data.Mask(pixels[..., 1]), 7)
    assert label == 7 and np.array_equal(mask, image[1])


def test_a_stack_of_images_gets_the_same_draws():
    stack = noise((2, 3, 20, 25), "u1")
    assert_same_bytes(TRAINING(stack, seed=3), np.stack([TRAINING(image, seed=3) for image in stack]))


def test_draws_are_fresh_unless_seeded(monkeypatch):
    monkeypatch.setattr(calling.sys, "modules", {**calling.sys.modules, "torch": None})
    pixels = noise((30, 41, 3), "u1")
    assert len({TRAINING(pixels).tobytes() for _ in range(5)}) == 5
    assert_same_bytes(TRAINING(pixels, seed=5), TRAINING(pixels, seed=5))
    results = [random.seed(1) or TRAINING(pixels) for _ in range(2)]
    assert_same_bytes(*results)


def test_tensors_and_torchs_seed():
    torch, tv_tensors = pytest.importorskip("torch"), pytest.importorskip("torchvision.tv_tensors")
    image = torch.from_numpy(noise((3, 30, 4), "u1"))
    torch.manual_seed(0)
    first, mask = TRAINING(tv_tensors.Image(image), tv_tensors.Mask(image[:1]))
    assert first.shape == (3, 16, 16) and torch.equal(mask, first[:1])
    torch.manual_seed(0)
    assert torch.equal(TRAINING(tv_tensors.Image(image), tv_tensors.Mask(image[:1]))[0], first)


def test_the_same_seed_gives_an_image_and_then_its_mask_the_same_geometry():
    pixels = noise((30, 41, 3), "u1")
    assert_same_bytes(TRAINING(ak.data.Mask(pixels[..., 0]), seed=2), TRAINING(pixels, seed=2)[0])


def test_threads_do_not_mix_their_samples():
    images = [np.full((20, 20, 3), level, np.uint8) for level in range(200)]
    with ThreadPoolExecutor(4) as pool:
        assert [int(result.max()) for result in pool.map(TRAINING, images)] == list(range(200))


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        ([], TypeError, "give a path, a Pillow image"),
        ([3], TypeError, "give a path, a Pillow image"),
        (["missing.jpg"], ak.SampleError, "missing.jpg"),
        ([b"no image"], ak.SampleError, "the image"),
        ([np.zeros((9, 9, 3)), np.zeros((9, 9))], ValueError, "nothing says what it is"),
        ([{"image": np.zeros((9, 9, 3)), "mask": np.zeros((9, 8))}], ValueError, "must have the same size"),
        ([np.zeros((0, 9, 3))], ValueError, "sides must be from 1"),
    ],
)
def test_bad_input(given, error, message):
    with pytest.raises(error, match=message):
        TRAINING(*given)
