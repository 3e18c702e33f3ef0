import os
import shutil

import numpy as np
import pytest

import arraykit as ak
from arraykit import fn
from tests.arrays import assert_same_bytes, host
from tests.pipelines import FLOAT_NCHW, assert_same_batches, photo, pillow, pipeline, samples, take, write_photos


def cached(device, root, before=fn.nop, *, batch_size=5, on_error="raise", **caching):
    def graph():
        x = before(fn.decoders.image(fn.readers.file(root, random_shuffle=True)[0]))
        x = fn.random_resized_crop(fn.cache(x, **caching) if caching else x, size=16)
        return fn.crop_mirror_normalize(x, mirror=0, **FLOAT_NCHW)

    return pipeline(device, graph, batch_size, exec_async=False, enable_checkpointing=True, on_error=on_error)


@pytest.mark.parametrize("where", ["memory", "sparse", "disk"])
def test_later_epochs_read_no_file_and_give_the_same(device, photos, tmp_path, opened, where):
    caching = {"directory": tmp_path} if where == "disk" else {"sparse": where == "sparse"}
    pipe = cached(device, photos, **caching)
    first = take(pipe, 2)
    checkpoint, second = pipe.checkpoint(), take(pipe, 2)
    assert len(opened) == 10 and first[0].image_sizes.tolist() == [
        list(pillow(photos / n).shape[:2]) for n in first[0].names
    ]
    assert_same_batches(first + second, take(cached(device, photos, max_bytes=0), 4))
    opened.clear()
    loaded = ak.Pipeline.deserialize(pipe.serialize())
    loaded.restore_checkpoint(checkpoint)
    assert_same_batches(take(loaded, 2), second)
    assert len(opened) == (0 if where == "disk" else 10)


def test_a_cache_changes_no_value(device, photos):
    def graph():
        x = fn.center_crop(
            fn.decoders.image(fn.readers.file(photos)[0], output_type=ak.types.RGB_PLANAR),
            crop=(30, 50),
            out_of_bounds_policy=ak.types.TRIMTOSHAPE,
        )
        return x, fn.cache(fn.cache(x))

    for batch in take(pipeline(device, graph), 4):
        assert_same_bytes(*batch.outputs)


def test_half_of_a_shuffled_data_set_hits_half_the_time(tmp_path, opened):
    pipe = cached("cpu", write_photos(tmp_path, 60), lambda x: fn.center_crop(x, crop=(20, 20)), max_bytes=30 * 1200)
    list(pipe)
    opened.clear()
    list(pipe)
    assert len(opened) == 30


def test_a_changed_file_or_step_misses(photos, tmp_path, opened):
    root, directory = shutil.copytree(photos, tmp_path / "photos"), tmp_path / "cache"

    def reads(before):
        opened.clear()
        list(cached("cpu", root, before, directory=directory))
        return len(opened)

    assert [reads(lambda x, side=side: fn.resize(x, resize_width=side)) for side in (20, 21, 20)] == [10, 10, 0]
    pipe, path = cached("cpu", root, directory=directory), root / "a" / "00.jpg"
    list(pipe)
    status, data = path.stat(), bytearray(path.read_bytes())
    data[-9] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    opened.clear()
    list(pipe)
    assert opened == [str(path)]


def test_bad_files_and_very_unequal_ones(photos, tmp_path):
    root = shutil.copytree(photos, tmp_path / "photos")
    photo(1500, 1500).save(root / "a" / "large.jpg")
    (root / "b" / "cut.png").write_bytes(
        (photo(90, 90).save(tmp_path / "x.png") or (tmp_path / "x.png").read_bytes())[:900]
    )
    (root / "b" / "gone.jpg").symlink_to("nowhere")
    pipe = cached("cpu", root, batch_size=26, on_error="skip", max_bytes="1GiB")
    assert_same_batches(take(pipe, 2), take(cached("cpu", root, batch_size=26, on_error="skip", max_bytes=0), 2))
    assert sorted(pipe.skipped) == ["b/cut.png", "b/gone.jpg"]
    with pytest.raises(ak.SampleError, match=r"cut\.png|gone\.jpg"):
        list(cached("cpu", root, sparse=False))


@pytest.mark.parametrize(
    "step",
    [
        fn.brightness,
        fn.crop,
        lambda x: fn.resize(fn.flip(x, horizontal=fn.random.coin_flip()), resize_width=5),
        lambda x: fn.hue(x, hue=ak.Pipeline.create_float_param(1)),
        lambda x: fn.python_function(x, function=abs),
    ],
)
def test_caching_after_a_random_step_is_an_error(photos, step):
    with pytest.raises(ValueError, match=r"cache: it comes after \w+, .* put fn.cache before"):
        cached("cpu", photos, step, sparse=False)


def test_a_function_takes_and_gives_anything(device, photos):
    def rows(image, label, gain):
        image[0] = 0
        return image[: 3 + label, :, 0] * gain

    def graph():
        (files, labels), gain = fn.readers.file(photos), fn.uniform([1, 2])
        x = fn.decoders.image(files)
        return fn.flip(fn.python_function(fn.flip(x, vertical=1), labels, gain, function=rows), axes=[1]), x, gain

    pipe = pipeline(device, graph, 5)
    batches = list(pipe)
    gains, labels = (
        np.concatenate([host(part(batch)) for batch in batches])
        for part in (lambda b: b.outputs[2], lambda b: b.labels)
    )
    for (name, ours), (_, image), gain, label in zip(samples(batches), samples(batches, 1), gains, labels, strict=True):
        assert_same_bytes(image, pillow(photos / name))
        assert_same_bytes(ours, rows(image[::-1].copy(), label, gain)[:, ::-1])
    with pytest.raises(ValueError, match=r"callables=\{'rows': \.\.\.\}"):
        ak.Pipeline.deserialize(pipe.serialize())
    assert_same_batches(list(ak.Pipeline.deserialize(pipe.serialize(), callables={"rows": rows})), batches)


def test_functions_of_one_name_stay_apart(photos):
    def graph():
        x = fn.decoders.image(fn.readers.file(photos)[0])
        return [fn.python_function(x, function=lambda a, k=k: np.full(2, k)) for k in (1, 2)]

    pipe = pipeline("cpu", graph)
    assert [output[0, 0] for output in take(pipe, 1)[0].outputs] == [1, 2]
    assert list(pipe.get_handle().callables) == ["<lambda>", "<lambda>_2"]


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (lambda a: 1 // (len(a) - 54), ZeroDivisionError, r"in python_function '<lambda>', for .*\.jpg"),
        (lambda a: None, TypeError, "must return one array of numbers, got None"),
        (lambda a: a / 2 if len(a) > 40 else a, TypeError, "must always return one dtype and rank"),
        (lambda a: a if len(a) < 40 else next(iter(())), RuntimeError, "raised StopIteration"),
    ],
)
def test_a_functions_mistakes(photos, function, error, message):
    with pytest.raises(error, match=message):
        list(
            pipeline(
                "cpu", lambda: fn.python_function(fn.decoders.image(fn.readers.file(photos)[0]), function=function)
            )
        )


def test_a_function_cannot_drop_a_mask_by_returning_it(photos):
    def graph():
        return fn.python_function(fn.decoders.image(fn.readers.file(photos)[0]), function=np.ma.masked_all_like)

    with pytest.raises(ValueError, match="masked"):
        list(pipeline("cpu", graph))
