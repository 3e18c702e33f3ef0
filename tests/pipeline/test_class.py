"""Pipeline's methods, and mistakes in a graph."""

import ctypes
import inspect
import time

import numpy as np
import pytest

import arraykit as ak
from arraykit import fn, types
from arraykit.ops.core.declaration import DECLARED
from tests.arrays import assert_same_bytes, host
from tests.pipelines import assert_same_batches, decoding, pillow, pipeline, samples, take, training
from tests.processes import run_python


def test_epochs(photos):
    pipe, expected = training("cpu", photos), take(training("cpu", photos), 9)
    assert (len(pipe), pipe.epoch, pipe.get_remaining_images(), pipe.get_last_batch_padded_size()) == (3, 0, 12, 2)
    pipe.rocal_reset_loaders()  # at the start, nothing
    assert_same_bytes(pipe.run()[0].array, expected[0].outputs[0])
    assert_same_batches(list(pipe), expected[1:3])  # goes on
    assert (pipe.is_empty(), pipe.rocal_run(), pipe.epoch) == (1, types.RUNTIME_ERROR, 0)
    with pytest.raises(StopIteration):
        pipe.run()
    pipe.reset()
    pipe.reset()
    assert (pipe.epoch, pipe.rocal_run()) == (1, types.OK)
    pipe.reset()  # in the middle, the next
    assert_same_batches(list(pipe), expected[6:])
    pipe.set_epoch(1)
    assert_same_batches(list(pipe), expected[3:6])


def test_an_update_takes_effect_at_the_next_batch(device, photos):
    gain, mirror = ak.Pipeline.create_float_param(1.0), ak.Pipeline.create_int_param(0)

    def graph():
        x = fn.brightness(fn.decoders.image(fn.readers.file(photos)[0]), brightness=gain, brightness_shift=0)
        return fn.crop_mirror_normalize(x, mirror=mirror, output_dtype=types.UINT8)

    pipe = pipeline(device, graph, 2, prefetch_queue_depth=4)
    for factor, flip in [(1, 0), (0.5, 0), (0.5, 1), (0.25, 0)]:
        pipe.update_float_param(factor, gain)
        pipe.update_int_param(flip, mirror)
        for name, result in samples(take(pipe, 1)):
            assert_same_bytes(result, np.rint(pillow(photos / name) * factor).astype("u1")[:, :: -1 if flip else 1])
    assert (pipe.get_float_value(gain), pipe.get_int_value(mirror)) == (0.25, 0)
    assert [handle.value for handle in ak.Pipeline.deserialize(pipe.serialize()).parameters] == [0.25, 0]
    pipe.update_float_param(-1, gain)
    with pytest.raises(ValueError, match="brightness must be a finite number of at least 0, got -1"):
        pipe.run()
    with pytest.raises(TypeError, match="must come from create_int_param"):
        pipe.update_int_param(1, gain)


def test_seeds(photos):
    picked, changed = training("cpu", photos, seed=-1), training("cpu", photos).build()
    changed.set_seed(picked.seed)
    assert picked.seed != training("cpu", photos, seed=-1).seed
    assert_same_batches(list(changed), list(picked))


def test_coin_flips_have_their_probability(photos):
    def graph():
        fn.readers.file(photos)
        return [fn.random.coin_flip(probability=p) for p in (0, 0.2, 1)] + [fn.uniform(range=[2, 3])]

    never, fifth, always, uniform = np.concatenate(
        [batch.outputs for batch in take(pipeline("cpu", graph, 10), 100)], axis=1
    )
    assert not never.any() and always.all() and 0.16 < fifth.mean() < 0.24
    assert 2 <= uniform.min() < 2.02 and 2.98 < uniform.max() <= 3


def test_rocals_getters(device, photos):
    pipe = decoding(device, photos, 5, mean=[1, 2, 3], std=[2, 2, 4])
    (tensor,) = pipe.run()
    pixels = host(tensor.array)
    sizes = [
        list(pillow(photos / name).shape[1::-1])
        for name in ("a/00.jpg", "a/03.jpg", "a/06.jpg", "a/09.jpg", "b/01.jpg")
    ]
    assert_same_bytes(pipe.get_image_labels(), np.int32([0, 0, 0, 0, 1]))
    assert (
        pipe.get_image_name(pipe.get_image_name_length(lengths := np.empty(5, "i4")))
        == b"00.jpg03.jpg06.jpg09.jpg01.jpg"
    )
    assert lengths.tolist() == [6] * 5
    for getter in (pipe.get_img_sizes, pipe.get_roi_img_sizes):
        getter(flat := np.empty(10, "i4"))
        assert flat.reshape(5, 2).tolist() == sizes
    assert (pipe._multiplier, pipe._offset) == ([0.5, 0.5, 0.25], [-0.5, -1, -0.75])
    assert (pipe._batch_size, pipe._device_id, pipe._tensor_layout, pipe._reader) == (5, 0, types.NCHW, "labelReader")
    assert (pipe._seed, pipe._name, pipe._last_batch_policy) == (pipe.seed, None, types.LAST_BATCH_FILL)
    assert pipe._output_memory_type == (types.HOST_MEMORY if device == "cpu" else types.DEVICE_MEMORY)
    with pytest.raises(RuntimeError, match="gives no boxes"):
        pipe.get_bounding_box_cords()

    assert (tensor.dimensions(), tensor.max_shape(), tensor.batch_size()) == ([5, 63, 68, 3], [68, 63], 5)
    assert (tensor.layout(), tensor.dtype(), tensor.roi_dims_size()) == ("NHWC", "uint8", 2)
    assert_same_bytes(pipe.get_output_tensors().at(0).at(2), pixels[2])
    tensor.copy_roi(regions := np.empty(20, "i4"))
    assert regions.reshape(5, 4).tolist() == [[0, 0, *size] for size in sizes]

    out = np.empty((5, 3, 10, 12), "f2")
    pipe.copyToExternalTensor(out, [1, 2, 4], [0, -1, 0.5], True, types.NCHW, types.FLOAT16, 10, 12)
    assert_same_bytes(out, (pixels[:, :10, :12, ::-1] * [1, 2, 4] + [0, -1, 0.5]).transpose(0, 3, 1, 2).astype("f2"))


def test_copy_data_and_dlpack(device, xp, photos):
    (tensor,) = decoding(device, photos).run()
    pixels, address = (
        host(tensor.array),
        lambda array: array.ctypes.data if isinstance(array, np.ndarray) else array.data.ptr,
    )
    for module, call in [
        (np, tensor.copy_data),
        (xp, tensor.copy_data),
        (xp, lambda out: tensor.copy_data(address(out))),
        (np, lambda out: tensor.copy_data(ctypes.c_void_p(address(out)), types.HOST_MEMORY)),
    ]:
        call(out := module.zeros(pixels.shape, "u1"))
        assert_same_bytes(out, pixels)
    tensor.copy_data(ctypes.c_void_p(address(out := xp.zeros((4, 5, 6, 3), "u1"))), 1, 2, 6, 5)
    assert_same_bytes(out, pixels[:, 2:7, 1:7])
    assert address(xp.from_dlpack(tensor)) == address(tensor.array) and tensor.__dlpack__(0) is not None
    for arguments, message in [
        ((np.zeros(5, "u1"),), "must have shape"),
        ((np.zeros(5),), "must be uint8"),
        ((1, 60, 0, 60, 1), "must lie within"),
    ]:
        with pytest.raises(ValueError, match=message):
            tensor.copy_data(*arguments)


def test_timing_names_the_bottleneck(photos):
    pipe = training("cpu", photos, exec_async=False)
    take(pipe, 6)
    info = pipe.timing_info()
    assert min(info.load_time, info.decode_time, info.process_time) > 0 and info.wait_time > info.decode_time / 2
    assert info.bottleneck in ("load", "decode", "process")
    time.sleep(12 * info.wait_time / 1e6 + 0.3)
    take(pipe, 1)
    assert pipe.timing_info().bottleneck == "consumer"


def test_ways_to_define_a_graph(photos):
    class Subclass(ak.Pipeline):
        def define_graph(self):
            return fn.decoders.image(fn.readers.file(photos)[0])

    @ak.pipeline_def(batch_size=1, rocal_cpu=True)
    def decorated(root, *, seed):
        assert seed == 5
        return (fn.decoders.image(fn.readers.file(root)[0], file_root=f"{root}/", decoder_type=types.DECODER_TJPEG),)

    with ak.Pipeline(4, rocal_cpu=True) as after_the_block:
        pass
    after_the_block.set_outputs(fn.decoders.image(fn.readers.file()[0], file_root=photos))

    for pipe in (Subclass(4, rocal_cpu=True), decorated(photos, batch_size=4, seed=5), after_the_block):
        assert_same_batches(list(pipe), list(decoding("cpu", photos)))
    with pytest.raises(TypeError, match="neither it nor Pipeline has an argument 'sede'"):
        decorated(photos, sede=1)
    with pytest.raises(TypeError, match="must name its keywords"):
        ak.pipeline_def(lambda **keywords: None)
    with pytest.raises(NotImplementedError):
        ak.Pipeline(1).define_graph()


def test_without_a_gpu_it_warns_and_uses_the_cpu(photos):
    if ak.device.cuda_available():
        pytest.skip("needs a machine without a GPU")
    with pytest.warns(UserWarning, match="no GPU is usable") as warned:
        pipe = training("cuda", photos, output_memory_type=types.DEVICE_MEMORY).build()
        ak.Pipeline.deserialize(pipe.serialize())
    assert [warning.filename for warning in warned] == [__file__] * 2
    assert_same_batches(list(pipe), list(training("cpu", photos)))


def test_a_second_device(softgpu, photos):
    run_python(
        f"""
        import cupy, numpy as np, arraykit as ak
        from tests.pipelines import assert_same_batches, training
        batches = list(training("cuda", {str(photos)!r}, device_id=1))
        assert batches[0].outputs[0].device.id == batches[0].labels.device.id == 1
        assert_same_batches(batches, list(training("cuda", {str(photos)!r})))
        x = batches[0].outputs[0]
        s = ak.sparsify(ak.normalize(x))
        assert (s.device, s.to("cuda:0").device, cupy.cuda.runtime.getDevice()) == ("cuda:1", "cuda:0", 0)
        np.testing.assert_allclose(ak.densify(s.to("cuda:0")).get(), ak.normalize(x.get()), atol=1e-5)
        """,
        SOFTGPU_DEVICES="2",
    )


def image():
    return fn.decoders.image(fn.readers.file("somewhere", num_shards=2)[0])


@pytest.mark.parametrize(
    ("graph", "error", "message"),
    [
        (lambda: fn.resize(image()), ValueError, "resize: give exactly one of"),
        (lambda: fn.resize(image(), resize_width=9, resize_shorter=9), ValueError, "give exactly one of"),
        (
            lambda: fn.resize(image(), resize_width=-1),
            ValueError,
            "resize_width must be an integer from 0 to 131,072, got -1",
        ),
        (
            lambda: fn.resize(image(), resize_width=9, interpolation_type=types.NHWC),
            ValueError,
            "interpolation_type must be",
        ),
        (lambda: fn.resize(image(), resize_width=9, output_layout=types.FLOAT), ValueError, "output_layout must be"),
        (lambda: fn.resize(image(), resize_width=9, device="tpu"), ValueError, "device must be"),
        (lambda: fn.resize(fn.readers.file("x")[0], resize_width=9), ValueError, "put fn.decoders.image after"),
        (lambda: fn.decoders.image(fn.readers.file("x")), TypeError, "unpack both results"),
        (lambda: fn.decoders.image(image()), ValueError, "must be the files of fn.readers.file"),
        (
            lambda: fn.crop_mirror_normalize(image(), crop=(0, 0)),
            ValueError,
            r"crop must be \(height, width\).*got \(0, 0\)",
        ),
        (lambda: fn.crop_mirror_normalize(image(), crop=(4, 4), crop_w=5), ValueError, "give only one of them"),
        (lambda: fn.crop_mirror_normalize(image(), mean=[1, 2]), ValueError, "one for each of the 3 channels"),
        (
            lambda: fn.crop_mirror_normalize(image(), mirror=fn.uniform(range=[0, 1])),
            ValueError,
            "mirror must be true or false",
        ),
        (
            lambda: fn.crop_mirror_normalize(image(), crop_pos_x=fn.uniform()),
            ValueError,
            "crop_pos_x must be a number from 0 to 1",
        ),
        (lambda: fn.normalize(image(), axes=[3]), ValueError, "axes must be distinct axes of 3 dimensions"),
        (lambda: fn.normalize(image(), mean=[1, 2, 3]), ValueError, "list the other axes in axes"),
        (lambda: fn.random.coin_flip(probability=2), ValueError, "probability must be a number from 0 to 1, got 2"),
        (
            lambda: fn.decoders.image_random_crop(fn.readers.file("x")[0], random_area=[0.5, 0.1]),
            ValueError,
            "random_area must be",
        ),
        (
            lambda: fn.decoders.image(fn.readers.file("x")[0], file_root="y"),
            ValueError,
            "file_root is 'y', but the reader was given 'x'",
        ),
        (lambda: fn.decoders.image(fn.readers.file("x")[0], annotations_file="y"), ValueError, "not supported"),
        (lambda: fn.decoders.image(fn.readers.file("x")[0], shuffle=True), TypeError, "no argument 'shuffle'"),
        (lambda: fn.readers.file("x", shuffle=True), TypeError, "no argument 'shuffle'"),
        (lambda: [fn.readers.file("x", seed=seed) for seed in (1, 2)], ValueError, "seed is 2, but"),
        (lambda: fn.readers.file("x")[0], ValueError, "an output is the undecoded files"),
        (lambda: None, ValueError, "call set_outputs"),
        (lambda: image() if fn.random.coin_flip() else None, TypeError, "pass it to an operator"),
    ],
)
def test_mistakes_in_a_graph(graph, error, message):
    with pytest.raises(error, match=message):
        pipeline("cpu", graph).build()


@pytest.mark.parametrize(
    "arguments",
    [
        {"batch_size": -1},
        {"num_threads": -1},
        {"seed": -2},
        {"device_id": -1},
        {"prefetch_queue_depth": 0},
        {"prefetch_queue_depth": {"cpu": 1}},
        {"on_error": "ignore"},
    ],
)
def test_mistakes_in_the_settings(arguments):
    with pytest.raises(ValueError, match=f"Pipeline: {next(iter(arguments))} must be"):
        ak.Pipeline(**{"batch_size": 1} | arguments)


def test_a_built_graph_is_fixed_and_a_closed_pipeline_says_so(photos):
    with ak.Pipeline(1, rocal_cpu=True) as pipe:
        pipe.set_outputs(x := fn.decoders.image(fn.readers.file(photos)[0]))
    with pytest.raises(ValueError, match="belongs to another pipeline"):
        ak.Pipeline(1).set_outputs(x)
    with pytest.raises(RuntimeError, match="no current batch"):
        pipe.build().get_image_labels()
    with pytest.raises(RuntimeError, match="already built"):
        fn.resize(x, resize_width=3)
    pipe.rocal_release()
    with pytest.raises(RuntimeError, match="it is closed"):
        pipe.run()


@pytest.mark.parametrize("name", ["resize", "crop_mirror_normalize", "normalize", "brightness"])
def test_a_wrapper_has_its_declarations_arguments(name):
    public = {name for name, argument in DECLARED[name].arguments().items() if argument.public}
    public -= {"when"} if name == "resize" else set()  # which it would refuse
    assert inspect.signature(getattr(fn, name)).parameters.keys() - {"x", "others", "device"} == public
