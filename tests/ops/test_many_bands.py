"""Every operator on images of 1, 2, 5 and 13 bands. The oracle is the same operator on each band by itself."""

import numpy as np
import pytest
import tifffile

import arraykit as ak
from arraykit import fn, types
from arraykit import transforms as T
from arraykit.ops.core.declaration import DECLARED
from arraykit.ops.passes.images import ImageOperator
from tests.arrays import assert_same_bytes, host, noise
from tests.ops.test_when import CHANGE_NOTHING, COUNT, ON_BYTES, ON_FLOATS, RESHAPE, RESHAPE_SOME, run
from tests.pipelines import pipeline

CASES = {
    name: arguments
    for name, arguments in (ON_BYTES | ON_FLOATS | CHANGE_NOTHING | RESHAPE | RESHAPE_SOME).items()
    if issubclass(DECLARED[name], ImageOperator)
}
CASES |= {
    "color_jitter": {"brightness": (0.6, 1.4), "contrast": (0.6, 1.4)},
    "crop_mirror_normalize": {"crop": (9, 9), "mean": 9, "std": 3, "mirror": [1, 0, 1] * 2},
}
OF_COLOURS = ["color_temp", "color_twist", "hue", "saturation", "snow", "fog", "photometric_distort"]
OF_COLOURS += ["color_cast", "spatter", "threshold"]
OF_RGB = ["grayscale", "jpeg_compression", "color_to_greyscale"]
OTHERWISE = ["pixel_noise", "shuffle_channels", "to_rgb", "channel_permute", "shot_noise"]
PICTURES = noise((COUNT, 26, 37, 13), "u1")


def of_bands(xp, name, bands, **more):
    return run(name, xp.asarray(np.ascontiguousarray(bands)), CASES[name], **more)[0]


@pytest.mark.slow
@pytest.mark.parametrize("name", sorted(CASES.keys() - {*OF_COLOURS, *OF_RGB, *OTHERWISE}))
def test_each_band_is_treated_as_a_grey_image(name):
    alone = np.concatenate([of_bands(np, name, PICTURES[..., [band]]) for band in (0, 1, 4)], axis=-1)
    assert_same_bytes(of_bands(np, name, PICTURES[..., :5])[..., [0, 1, 4]], alone)
    planes = of_bands(np, name, PICTURES.transpose(0, 3, 1, 2), input_layout="NCHW", output_layout="NCHW")
    assert_same_bytes(np.ascontiguousarray(planes[:, [0, 1, 4]].transpose(0, 2, 3, 1)), alone)


# One of each kind of pass: fused, of two inputs, and a round of a policy.
@pytest.mark.parametrize(("name", "count"), [("random_crop", 5), ("blend", 13), ("sharpness", 2)])
def test_each_kind_of_pass_does_so_on_both_devices(xp, name, count):
    last = of_bands(xp, name, PICTURES[..., count - 1 : count])
    assert_same_bytes(of_bands(xp, name, PICTURES[..., :count])[..., -1:].copy(), last)


@pytest.mark.parametrize("name", [*OF_COLOURS, *OF_RGB])
def test_an_operator_of_colours_refuses_many_bands_and_says_what_to_do(name):
    with pytest.raises(ValueError, match=rf"{name}: .*choose (three )?bands first"):
        run(name, PICTURES, CASES[name])


def test_bands_are_shuffled_and_get_noise_of_their_own(xp):
    numbered = xp.asarray(np.broadcast_to(np.arange(13, dtype=np.uint8), PICTURES.shape).copy())
    shuffled = run("shuffle_channels", numbered, {}, when=[1] * (COUNT - 1) + [0])[0]
    orders = shuffled[:, 0, 0]
    assert (shuffled == orders[:, None, None]).all() and (np.sort(orders) == np.arange(13)).all()
    assert len({*map(bytes, orders)}) == COUNT and orders[-1].tolist() == list(range(13))
    assert_same_bytes(run("to_rgb", numbered, {})[0], host(numbered))
    for name, arguments in (("pixel_noise", {}), ("shot_noise", {"noise_factor": 2})):
        noisy = run(name, np.full_like(PICTURES, 128), arguments)[0]
        assert abs(np.corrcoef(noisy[..., 0].ravel(), noisy[..., 12].ravel())[0, 1]) < 0.1


def test_a_linear_transformation_takes_many_bands():
    small, arguments = PICTURES[:, :2, :3].copy(), {"matrix": np.eye(78)[::-1], "mean": np.ones(78)}
    assert np.array_equal(run("linear_transformation", small, arguments)[0], small[:, ::-1, ::-1, ::-1] - 1.0)


def test_each_band_may_have_its_own_mean_and_fill():
    mean, std = np.arange(13) * 10 + 0.1, np.arange(13) + 50
    found = ak.crop_mirror_normalize(PICTURES, (26, 37), mean=mean, std=std, mirror=[0] * COUNT)
    np.testing.assert_allclose(found, ((PICTURES - mean) / std).transpose(0, 3, 1, 2), atol=1e-5)
    turned = run("rotate", PICTURES, {"angle": 45, "fill_value": list(range(13))})[0]
    assert turned[0, 0, 0].tolist() == list(range(13))
    with pytest.raises(ValueError, match="one for each of the 13 channels"):
        ak.crop_mirror_normalize(PICTURES, (9, 9), mean=[90, 80, 70])


@pytest.mark.parametrize("planarconfig", ["contig", "separate"])
def test_only_the_window_of_a_scene_is_loaded(tmp_path, device, planarconfig):
    """A tile that no window meets is damaged, so it is an error to load it."""
    scenes = [noise((48 + 16 * number, 64, 5), "u1", number) for number in range(3)]
    for number, scene in enumerate(scenes):
        stored = scene if planarconfig == "contig" else scene.transpose(2, 0, 1)
        options = {"photometric": "minisblack", "planarconfig": planarconfig, "tile": (16, 16), "compression": "zlib"}
        tifffile.imwrite(path := tmp_path / f"{number}.tif", stored, **options)
        path.write_bytes(path.read_bytes()[:-20] + bytes(20))

    def graph():
        size = {"resize_width": 11, "resize_height": 9}
        return fn.roi_resize(fn.readers.array(tmp_path), roi_h=20, roi_w=30, roi_pos_x=0.5, roi_pos_y=0.25, **size)

    windows = np.stack([scene[(len(scene) - 20) // 4 :][:20, 17:47] for scene in scenes])
    expected = np.concatenate([ak.resize(windows[..., [band]], (9, 11)) for band in range(5)], axis=-1)
    found = host(next(iter(pipeline(device, graph, 3))).outputs[0])
    np.testing.assert_allclose(found, expected, atol=int(device != "cpu"))


def test_a_volume_or_the_other_layout_is_not_taken_for_bands(tmp_path):
    np.save(tmp_path / "a.npy", np.zeros((3, 40, 40), np.float32))
    for layout in (types.Layout.NONE, types.NHWC):
        with pytest.raises(ValueError, match=r"resize: .*\(3, 40, 40\).*is that the right layout"):
            pipeline("cpu", lambda at=layout: fn.resize(fn.readers.numpy(tmp_path, None, at), resize_width=9)).build()


def test_boxes_follow_a_scene_of_many_bands(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", PICTURES[0], photometric="minisblack", planarconfig="contig")
    rows = {"image": ["a.tif"], "boxes": [[[1, 2, 10, 20]]]}
    data = ak.data.table(rows, root=tmp_path, image=ak.data.Image("image"), boxes=ak.data.Boxes("boxes"))
    steps = T.Compose([T.RandomHorizontalFlip(1), T.RandAugment(magnitude=0), T.Resize((52, 37))])
    batch = next(iter(ak.Loader(data, steps, device="cpu")))
    assert batch["image"].shape == (1, 13, 52, 37) and np.allclose(batch["boxes"][0], [[27, 4, 36, 40]])
