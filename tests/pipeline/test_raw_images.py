"""``fn.decoders.image_raw``, and compressed TFRecord files of such large records."""

import gzip
import tracemalloc
import zlib

import numpy as np
import pytest

import arraykit as ak
from arraykit import fn, types
from tests.datasets import encoded, example, record
from tests.pipelines import photo, pipeline, samples

RGB = np.asarray(photo(12, 8))


def write(path, *records):
    path.write_bytes(b"".join(record(example(each)) for each in records))
    return path


def reading(path, then=lambda x: x, reader=(), **decoder):
    def graph():
        return then(fn.decoders.image_raw(fn.readers.tfrecord(path, **dict(reader))["image/encoded"], **decoder))

    return pipeline("cpu", graph)


@pytest.mark.parametrize(
    ("form", "pixels"),
    [(types.RGB, RGB), (types.BGR, RGB), (types.GRAY, RGB[..., :1]), (types.RGB_PLANAR, RGB.transpose(2, 0, 1))],
)
def test_bytes_arrive_as_they_are_stored(tmp_path, form, pixels):
    """As rocAL's programs call it."""
    path = write(tmp_path / "a", *({"image_raw": [(pixels + n).tobytes()], "label": [n]} for n in range(3)))
    keys = {"image/encoded": "image_raw", "image/class/label": "label", "image/filename": ""}
    (batch,) = reading(
        path, reader={"user_feature_key_map": keys}, user_feature_key_map=keys, output_type=form,
        max_decoded_width=12, max_decoded_height=8, random_shuffle=False,
    )  # fmt: skip
    assert np.array_equal(batch.outputs[0], [pixels + n for n in range(3)])
    assert batch.labels.tolist() == [0, 1, 2] and batch.image_sizes.tolist() == [[8, 12]] * 3


def test_records_may_state_their_own_sides(tmp_path):
    first = {"image/encoded": [RGB.tobytes()], "image/height": [8], "image/width": [12]}
    second = {"image/encoded": [RGB[:5, :7].tobytes()], "height": [5], "width": [7]}
    pipe = reading(write(tmp_path / "a", first, second), then=lambda x: fn.flip(fn.center_crop(x, crop=(4, 4))))
    expected = pipeline("cpu", lambda: fn.flip(fn.center_crop(fn.external_source([RGB, RGB[:5, :7]])[0], crop=(4, 4))))
    assert np.array_equal(next(iter(ak.Pipeline.deserialize(pipe.serialize()))).outputs, next(iter(expected)).outputs)
    assert [x.shape for _, x in samples(reading(tmp_path / "a", then=fn.cache))] == [(8, 12, 3), (5, 7, 3)]


def test_boxes(tmp_path):
    box = {"xmin": 0.0, "ymin": 0.0, "xmax": 0.25, "ymax": 0.5}
    sides = {f"image/object/bbox/{side}": [at] for side, at in box.items()}
    features = {"image/encoded": [RGB.tobytes()], "image/height": [8], "image/width": [12], "image/class/label": [1]}
    path = write(tmp_path / "a", features | sides)
    (batch,) = reading(path, then=lambda x: fn.flip(x, horizontal=1), reader={"reader_type": 1})
    assert batch.boxes[0].tolist() == [[9, 0, 12, 4]] and np.array_equal(batch.outputs[0][0], RGB[:, ::-1])


@pytest.mark.parametrize(
    ("data", "sides", "problem"),
    [
        (RGB.tobytes(), {}, "nothing gives the sides of its 288 bytes"),
        (RGB.tobytes()[:-1], {"max_decoded_height": 8, "max_decoded_width": 12}, "it has 287 bytes, but 8 x 12"),
        (encoded(RGB), {}, "it is a PNG file"),
    ],
    ids=["no sides", "short", "encoded"],
)
def test_bytes_that_do_not_fit(tmp_path, data, sides, problem):
    with pytest.raises(ak.SampleError, match=f"a#0: {problem}"):
        reading(write(tmp_path / "a", {"image/encoded": [data]}), **sides).run()
    with pytest.raises(ValueError, match="give both"):
        reading(tmp_path / "a", max_decoded_height=8)


@pytest.mark.parametrize("pack", [gzip.compress, zlib.compress])
def test_a_compressed_file_is_never_in_memory_whole(tmp_path, pack):
    one = record(example({"image/encoded": [bytes(3 << 14)], "height": [128], "width": [128]}))
    (tmp_path / "a").write_bytes(pack(one))
    reading(tmp_path / "a").run()
    (tmp_path / "a").write_bytes(pack(one * 600, 1))
    tracemalloc.start()
    try:
        count = len(reading(tmp_path / "a").build())
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert count == 150 and peak < 8 << 20
