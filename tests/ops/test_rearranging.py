import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from arraykit import types
from arraykit.ops import apply
from tests.arrays import VIEWS, assert_same_bytes, host, noise, view_of

pytestmark = pytest.mark.usefixtures("unpooled")
DTYPES = ["bool", "f2", "f4", "i8", "c16"]


@pytest.mark.parametrize("dtype", DTYPES)
@given(shape=st.lists(st.integers(1, 4), max_size=4), last=st.sampled_from([1, 3, 17, 40]), data=st.data())
def test_moves_match_numpy(xp, dtype, shape, last, data):
    x = noise((2, *shape, last), "u1").astype(dtype) if dtype != "bool" else noise((2, *shape, last), "u1") > 127
    batch, rank = view_of(xp, x, data.draw(st.sampled_from(VIEWS))), x.ndim - 1
    perm = data.draw(st.permutations(range(rank)))
    assert_same_bytes(apply("transpose", batch, perm=perm), x.transpose(0, *np.add(perm, 1)))
    assert_same_bytes(apply("flip", batch, axes=perm[:2]), np.flip(x, np.add(perm[:2], 1)))
    padded = np.pad(x, [(0, 0)] + [(2, 1)] * rank, constant_values=1)
    assert_same_bytes(apply("pad", batch, before=2, after=1, fill_value=1), padded)
    outside = {"out_of_bounds_policy": types.PAD, "fill_values": [1]}
    assert_same_bytes(
        apply("slice", batch, anchor=[-1] * rank, shape=[3] * rank, **outside), padded[:, *[slice(1, 4)] * rank]
    )
    if rank > 1:
        k = data.draw(st.integers(-4, 4))
        assert_same_bytes(apply("rot90", batch, k=k, axes=perm[:2]), np.rot90(x, k, tuple(np.add(perm[:2], 1))))


@pytest.mark.parametrize("channels", [1, 3, 4, 5])
@pytest.mark.parametrize("around_channels", [(0, 0), (1, 0), (0, 1)])
@pytest.mark.parametrize("flipped", [(), (1,), (2,), (3,), (2, 3)])
def test_short_last_axes_are_padded_as_numpy_does(xp, channels, around_channels, flipped):
    """The CPU joins such an axis to the one before it, or swaps the two."""
    x, widths = noise((2, 3, 19, channels), "u1"), [(1, 0), (3, 2), around_channels]
    before, after = zip(*widths, strict=True)
    ours = apply("pad", xp.flip(xp.asarray(x), flipped), before=before, after=after, fill_value=7)
    assert_same_bytes(ours, np.pad(np.flip(x, flipped), [(0, 0), *widths], constant_values=7))


@pytest.mark.parametrize("channels", [(), (3,)])
@pytest.mark.parametrize("around", [(0, 0), (5, 7), (260, 300)])
def test_a_tall_sample_is_turned_and_padded_as_numpy_does(xp, channels, around):
    """The CPU does it in strips, in which the padding may begin or end."""
    x, widths = noise((2, 600, 70, *channels), "u1"), [(1, 2), around, *[(0, 0)] * len(channels)]
    before, after = zip(*widths, strict=True)
    ours = apply("pad", xp.rot90(xp.asarray(x), 1, (1, 2)), before=before, after=after, fill_value=7)
    assert_same_bytes(ours, np.pad(np.rot90(x, 1, (1, 2)), [(0, 0), *widths], constant_values=7))
    assert_same_bytes(apply("rot90", xp.asarray(x), k=3, axes=[0, 1]), np.rot90(x, 3, (1, 2)))


def test_turns_for_each_sample_are_padded(xp):
    x = noise((2, 2, 3, 3), "u1")
    expected = np.zeros((2, 3, 3, 3), np.uint8)
    expected[0, :2], expected[1, :, :2] = x[0], np.rot90(x[1])
    assert_same_bytes(apply("rot90", xp.asarray(x), k=[0, 1], input_layout="NHWC"), expected)


def test_slices_and_padding(xp):
    x = noise((2, 5, 6), "f4")
    batch = xp.asarray(x)
    assert_same_bytes(apply("slice", batch, anchor=[2], shape=[-1], axes=[-1]), x[..., 2:])
    trimmed = apply("slice", batch, anchor=[-2, 4], shape=[4, 9], out_of_bounds_policy=types.TRIMTOSHAPE)
    assert_same_bytes(trimmed, x[:, :2, 4:])
    assert_same_bytes(apply("pad", batch, shape=[7, 2], align=4), np.pad(x, [(0, 0), (0, 3), (0, 2)]))
    assert_same_bytes(apply("random_window", batch, shape=[8, None]), np.pad(x, [(0, 0), (1, 2), (0, 0)]))


def test_draws_are_uniform_and_independent(xp):
    x = xp.asarray(np.broadcast_to(np.arange(20, dtype="f4").reshape(4, 5), (3000, 4, 5)).copy())
    corners = host(apply("random_window", x, shape=[2, 2], seed=1))[:, 0, 0]
    values, counts = np.unique(corners, return_counts=True)
    assert (
        values.tolist() == [5 * y + x for y in range(3) for x in range(4)] and 200 < counts.min() < counts.max() < 300
    )
    _, counts = np.unique(host(apply("flip", x, axes=[0, 1], probability=0.3, seed=1))[:, 0, 0], return_counts=True)
    np.testing.assert_allclose(counts / 3000, [0.49, 0.21, 0.21, 0.09], atol=0.03)


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("transpose", {"perm": [0]}, r"perm must have each axis of a sample of shape \(5, 6\) once"),
        ("flip", {"axes": [2]}, "axes must be distinct axes of 2 dimensions"),
        ("slice", {"anchor": [3], "shape": [3]}, "axis 0 has 5 elements, so it cannot give 3 to 6"),
        ("slice", {"anchor": [3], "shape": [3, 3]}, "equally long"),
        ("random_window", {"shape": [1, 2, 3]}, "it was given 3 sizes"),
        ("random_window", {"shape": [0]}, "shape must be a list of positive integers"),
        ("pad", {"before": [1, 2], "after": [1, 2, 3]}, "one number, or one for each axis"),
        ("pad", {"before": 1, "fill_value": -1}, "uint8 can hold, got -1"),
    ],
)
def test_bad_arguments(name, arguments, message):
    with pytest.raises(ValueError, match=message):
        apply(name, np.zeros((2, 5, 6), np.uint8), **arguments)
