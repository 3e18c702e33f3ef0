"""An image operator gives a clip what it gives each of its frames, with the same draws."""

import numpy as np
import pytest

import arraykit as ak
from arraykit.ops.core.declaration import DECLARED
from arraykit.ops.passes.images import ImageOperator
from arraykit.ops.temporal import evenly_spaced
from tests.arrays import assert_same_bytes
from tests.ops import test_when
from tests.ops.test_when import COUNT, run
from tests.pipelines import pictures

CASES = test_when.ON_BYTES | test_when.ON_FLOATS | test_when.CHANGE_NOTHING | test_when.RESHAPE | test_when.RESHAPE_SOME
OF_IMAGES = [name for name, kind in DECLARED.items() if issubclass(kind, ImageOperator) and kind.is_eager]
OF_IMAGES += ["mirror", "to_dtype", "standardize", "linear_transformation"]
FRAMES = 3


@pytest.fixture(scope="module")
def clips():
    return pictures(COUNT * FRAMES).reshape(COUNT, FRAMES, 26, 37, 3)


def assert_as_frames(name, clips, arguments, layout="NHWC"):
    ours = run(name, clips, arguments, input_layout=f"NF{layout[1:]}")
    frames = [run(name, clips[:, at].copy(), arguments, input_layout=layout) for at in range(FRAMES)]
    assert_same_bytes(ours[0], np.stack([each[0] for each in frames], axis=1))
    for labels, expected in zip(ours[1:], frames[0][1:], strict=True):
        assert_same_bytes(labels, expected)


@pytest.mark.parametrize("name", OF_IMAGES)
def test_every_image_operator_takes_clips(xp, clips, name):
    assert_as_frames(name, xp.asarray(clips.astype("f4" if name in test_when.ON_FLOATS else "u1")), CASES[name])


@pytest.mark.parametrize("name", ["hue", "blur", "rotate", "cutmix"])
def test_planes_and_when(xp, clips, name):
    arguments = CASES[name] | {"output_layout": "NFCHW", "when": np.arange(COUNT) % 2}
    assert_as_frames(name, xp.asarray(clips.transpose(0, 1, 4, 2, 3).copy()), arguments, "NCHW")


def test_many_bands_and_wide_integers(xp, clips):
    assert_as_frames("resized_crop", xp.asarray(np.concatenate([clips, clips], axis=4)), {"size": (9, 11)})
    assert_as_frames("pad_sides", clips.astype("i8"), {"padding": 2, "padding_mode": "edge"})


def test_one_clip_that_is_a_view(clips):
    view = clips[0, ::-1, :, ::2]
    assert_same_bytes(ak.ops.apply("invert", view, input_layout="NFHWC"), 255 - view)


def test_frames_are_picked(xp, clips):
    batch, given = xp.asarray(clips), {"input_layout": "NFHWC"}
    assert_same_bytes(
        ak.ops.apply("sequence_rearrange", batch, new_order=[2, 0, 0, 1], **given), clips[:, [2, 0, 0, 1]]
    )
    assert_same_bytes(ak.ops.apply("temporal_subsample", batch, num_samples=2, **given), clips[:, [0, 2]])


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("sequence_rearrange", {"new_order": [3]}, "new_order has 3, but a clip has only 3 frames"),
        ("sequence_rearrange", {"new_order": []}, "one or more frame numbers"),
        ("sequence_rearrange", {"new_order": [0], "when": 1}, "may change a sample's shape"),
        ("temporal_subsample", {"num_samples": 2, "input_layout": "NDHWC"}, "its input must be clips"),
        ("invert", {"input_layout": "NHWC"}, "is that the right layout"),
    ],
)
def test_what_is_refused(clips, name, arguments, message):
    with pytest.raises(ValueError, match=message):
        ak.ops.apply(name, clips, **{"input_layout": "NFHWC"} | arguments)


def test_clips_of_two_lengths_do_not_blend(clips):
    with pytest.raises(ValueError, match="blend: the clips must be equally long, got 2 and 3 frames"):
        ak.ops.apply("blend", clips, clips[:, :2], input_layout="NFHWC")


def test_even_distances_are_torchs():
    torch = pytest.importorskip("torch")
    for length in [*range(1, 130), 300, 9001]:
        for count in (1, 2, 3, 7, 8, 16, 32, 100):
            assert evenly_spaced(length, count).tolist() == torch.linspace(0, length - 1, count).long().tolist()
