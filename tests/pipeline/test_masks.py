import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import arraykit as ak
from arraykit import fn, types
from tests.arrays import assert_same_bytes, host, noise
from tests.pipelines import FLOAT_NCHW, assert_same_batches, pipeline, samples, take
from tests.processes import run_command

coin, uniform = fn.random.coin_flip, fn.uniform


def masks(device, root, **keywords):
    return [
        x[..., 0] for _, x in samples(pipeline(device, lambda: fn.decoders.mask(fn.readers.file(root)[0], **keywords)))
    ]


def test_raw_indices(device, tmp_path):
    indices = noise((9, 20), "u1") % 4
    palette = Image.fromarray(indices).convert("P")
    palette.putpalette([9, 9, 9, 255, 0, 0, 0, 0, 0, 1, 2, 3])
    palette.save(tmp_path / "a.png", bits=2, transparency=1)
    for mode in ("L", "LA", "RGB"):
        Image.fromarray(indices).convert(mode).save(tmp_path / f"b{mode}.png")
    Image.fromarray(indices.astype("u2")).save(tmp_path / "c.png")
    Image.fromarray(indices > 1).save(tmp_path / "d.png")
    for ours, expected in zip(masks(device, tmp_path), [indices] * 5 + [indices // 2], strict=True):
        assert_same_bytes(ours, expected)


def test_the_decoder_takes_the_folder_as_the_others_do(tmp_path):
    Image.fromarray(indices := noise((5, 6), "u1")).save(tmp_path / "a.png")
    assert_same_bytes(masks("cpu", None, path=tmp_path)[0], indices)


def test_what_is_no_mask(tmp_path):
    Image.fromarray(wide := noise((5, 6), "u2")).save(tmp_path / "a.png")
    assert_same_bytes(masks("cpu", tmp_path, dtype="uint16")[0], wide)
    with pytest.raises(ak.SampleError, match=r'a\.png: its values reach .* pass dtype="uint16"'):
        masks("cpu", tmp_path)
    Image.fromarray(noise((5, 6, 3), "u1")).save(tmp_path / "a.png")
    with pytest.raises(ak.SampleError, match=r"a\.png: its pixels are colours, not indices"):
        masks("cpu", tmp_path)


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    """Quadrants of four classes. An image's level is 50 times its class."""
    root = tmp_path_factory.mktemp("scenes")
    for folder, gain in (("images", 50), ("masks", 1)):
        (root / folder).mkdir()
        for index, (height, width) in enumerate([(70, 90), (96, 64), (80, 80)]):
            y, x = np.mgrid[:height, :width]
            classes = (1 + (y > 25 + 9 * index) + 2 * (x > 40 - 7 * index)).astype("u1")
            Image.fromarray(classes * gain).save(root / folder / f"{index}.png")
    return root


def pair(root):
    return fn.decoders.image(fn.readers.file(root / "images")[0]), fn.decoders.mask(fn.readers.file(root / "masks")[0])


STEPS = [
    lambda *p: fn.random_resized_crop(*p, size=(70, 60), random_area=(0.4, 1)),
    lambda *p: fn.resize(*p, resize_shorter=75),
    lambda *p: fn.resize_crop(*p, resize_width=64, crop_area_factor=(0.5, 1)),
    lambda *p: fn.flip(*p, horizontal=coin(), vertical=coin()),
    lambda *p: fn.flip(*p, axes=[0, 1], probability=0.5),
    lambda *p: fn.crop(*p),
    lambda *p: fn.random_crop(*p, crop_area_factor=(0.6, 1)),
    lambda *p: fn.random_window(*p, shape=(72, 72)),
    lambda *p: fn.rot90(*p),
    lambda *p: fn.rotate(*p, fill_value=250, mask_fill_value=5),
    lambda *p: fn.warp_affine(*p, matrix=[1, uniform([0, 0.3]), 0, 0, 1, uniform([-9, 9])]),
    lambda *p: fn.fish_eye(*p),
    lambda *p: fn.lens_correction(*p, camera_matrix=[60, 0, 30, 0, 60, 30, 0, 0, 1], distortion_coeffs=[0.1, 0, 0, 0]),
]


@settings(max_examples=20)
@given(steps=st.lists(st.sampled_from(STEPS), min_size=1, max_size=3), seed=st.integers(0, 99))
def test_image_and_mask_stay_aligned_through_any_chain(device, scenes, steps, seed):
    from scipy import ndimage

    def graph():
        nodes = pair(scenes)
        for step in steps:
            nodes = step(*nodes)
        return fn.crop_mirror_normalize(*nodes, mirror=coin(), std=50, **FLOAT_NCHW)

    batches = take(pipeline(device, graph, 3, seed=seed), 1)
    assert_same_batches(take(pipeline(device, graph, 3, seed=seed).build(fuse=False), 1), batches)
    for (_, image), (_, (mask,)) in zip(samples(batches), samples(batches, 1), strict=True):
        inside = ndimage.minimum_filter(mask, 7, mode="constant") == ndimage.maximum_filter(mask, 7)
        assert mask.dtype == np.uint8 and inside.mean() > 0.1 and abs(image[0] - mask)[inside].max() < 0.3


def test_a_mask_is_never_interpolated(device, tmp_path):
    Image.fromarray(x := noise((20, 30), "u1") // 128 * 200).save(tmp_path / "a.png")

    def graph():
        mask = fn.decoders.mask(fn.readers.file(tmp_path)[0])
        resized = fn.resize(
            fn.cache(mask), resize_width=46, resize_height=7, interpolation_type=types.CUBIC_INTERPOLATION
        )
        return resized, fn.rotate(mask), fn.fish_eye(mask), fn.pixelate(mask), fn.resize_volume(mask, size=(7, 46))

    outputs = take(pipeline(device, graph, 1), 1)[0].outputs
    assert all(set(host(output).ravel()) == {0, 200} for output in outputs)
    for output in (outputs[0], outputs[-1]):
        assert_same_bytes(output[0, ..., 0], np.asarray(Image.fromarray(x).resize((46, 7), Image.NEAREST)))


def test_a_policy_gives_a_mask_only_its_geometry(scenes):
    batches = take(
        pipeline("cpu", lambda: fn.rand_augment(*pair(scenes), num_ops=1, magnitude=20, mask_fill_value=255), 3), 20
    )
    filled = [
        (mask[..., 0] == 255, image)
        for (_, image), (_, mask) in zip(samples(batches), samples(batches, 1), strict=True)
    ]
    assert all(((image[..., 0] == 0) == outside).all() for outside, image in filled if outside.any())
    assert 10 < sum(outside.any() for outside, _ in filled) < 35
    assert {value for _, mask in samples(batches, 1) for value in np.unique(mask)} == {1, 2, 3, 4, 255}


def test_a_mask_of_another_size_is_an_error(scenes):
    def graph():
        image, mask = pair(scenes)
        return fn.resize(image, fn.center_crop(mask, crop=(60, 60)), resize_width=9, resize_height=9)

    with pytest.raises(
        ak.SampleError, match=r"0\.png: resize: its inputs must have the same size .* \[60, 60\] and \[70, 90\]"
    ):
        take(pipeline("cpu", graph), 1)


def test_real_masks_of_colours(shared):
    root, colors = shared / "samples" / "coco" / "pixelwise_masks", [(0, 0, 0), (255, 0, 0), (0, 255, 0), (0, 0, 255)]
    for ours, path in zip(masks("cpu", root, colors=colors), sorted(root.iterdir()), strict=True):
        assert_same_bytes(np.uint8(colors)[ours], np.asarray(Image.open(path)))
    with pytest.raises(ak.SampleError, match=r"it has the colour \(0, 0, 255\), which is not among colors"):
        masks("cpu", root, colors=colors[:3])


@pytest.mark.slow
def test_the_example(scenes, tmp_path):
    (tmp_path / "volumes").mkdir()
    np.save(tmp_path / "volumes" / "a.npy", noise((2, 9, 20, 20), "f4"))
    for arguments, shapes in (
        ([scenes / "images", scenes / "masks"], "samples float32[3, 3, 256, 256], masks uint8[3, 1, 256, 256]"),
        (
            [tmp_path / "volumes", "--window", "8", "8", "8"],
            "samples float32[1, 2, 8, 8, 8], masks bool[1, 2, 8, 8, 8]",
        ),
    ):
        assert shapes in run_command("examples/segmentation.py", *arguments, "--out", tmp_path / "sheet.png")
        assert np.asarray(Image.open(tmp_path / "sheet.png")).std() > 10
