import shutil
import zlib
from pathlib import Path

import numpy as np
import pytest

import arraykit as ak
from arraykit import fn, types
from arraykit.schemas.pipeline_pb2 import Arguments, EnumType, InputOutput, OperatorDef, Parameter, PipelineDef
from tests.arrays import assert_same_bytes
from tests.pipelines import assert_same_batches, decoding, pillow, pipeline, samples, take, training

FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_every_setting_and_argument_round_trips(photos, tmp_path):
    def graph():
        files, labels = fn.readers.file(photos, ["*.jpg"], weights=range(10), global_shuffle=True, shuffle_seed=2**40)
        x = fn.decoders.image_random_crop(files, random_area=[0.3, 0.7], output_type=types.BGR, max_decoded_width=30)
        coin = fn.random.coin_flip(probability=0.3)
        x = fn.brightness(
            fn.resize(x, resize_shorter=20, max_size=[25, 26]), brightness=ak.Pipeline.create_float_param(0.7)
        )
        x = fn.crop_mirror_normalize(
            x, crop=(1, 9, 8), crop_pos_x=0.1, mirror=coin, mean=[1.1], output_dtype="bfloat16"
        )
        return fn.normalize(x, axes=[0, 1], stddev=[1, 2, 3], output_datatype=types.FLOAT16), coin, labels

    pipe = pipeline(
        "cpu",
        graph,
        seed=-1,
        prefetch_queue_depth={"cpu_size": 3, "gpu_size": 1},
        on_error="skip",
        tensor_layout=types.NHWC,
    )
    data = pipe.serialize(tmp_path / "pipe.pb")
    loaded = ak.Pipeline.deserialize(filename=tmp_path / "pipe.pb")

    assert loaded.serialize() == data and loaded.get_handle() == pipe.get_handle() and loaded.seed == pipe.seed
    assert_same_batches(take(loaded, 5), take(pipe, 5))


def test_overrides(photos, tmp_path):
    root = shutil.copytree(photos, tmp_path / "old")
    (root / "list.txt").write_text("a/00.jpg 5\nb/01.jpg 6\nc/02.jpg 7\na/03.jpg 8\n")
    data = decoding("cpu", root, reader={"file_list": root / "list.txt"}).serialize()
    root.rename(tmp_path / "new")
    with pytest.raises(FileNotFoundError, match="old does not exist"):
        ak.Pipeline.deserialize(data)
    with pytest.raises(TypeError, match="no keyword 'colour'"):
        ak.Pipeline.deserialize(data, file_root=tmp_path / "new", colour=3)
    loaded = ak.Pipeline.deserialize(data, file_root=tmp_path / "new", batch_size=1, shard_id=1, num_shards=2)
    assert [batch.labels.tolist() for batch in loaded] == [[7], [8]]


def test_a_handle_makes_another_pipeline(photos):
    pipe = training("cpu", photos)
    twin = ak.Pipeline(4, rocal_cpu=True, deserialized_pipeline_handle=pipe.get_handle())
    assert_same_batches(list(twin), list(pipe))


@pytest.mark.slow
def test_any_damage_is_refused_with_the_path(photos, tmp_path):
    whole, path = training("cpu", photos).serialize(), tmp_path / "pipe.pb"
    cuts = [whole[:length] for length in range(len(whole))]
    flips = [whole[:at] + bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :] for at in range(len(whole))]
    for data in [*cuts, *flips, b"hello", (photos / "a" / "00.jpg").read_bytes()]:
        path.write_bytes(data)
        with pytest.raises(RuntimeError, match=f"cannot use {path}"):
            ak.Pipeline.deserialize(filename=path)
    for arguments, error in [
        ((), ValueError),
        ((whole, path), ValueError),
        ((str(path),), TypeError),
        ((None, tmp_path / "x"), OSError),
    ]:
        with pytest.raises(error):
            ak.Pipeline.deserialize(*arguments)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m: setattr(m, "format_version", 2), "it has format 2.*upgrade"),
        (lambda m: setattr(m.operators[2], "declaration", "os.system"), "operator 'os.system' is unknown"),
        (lambda m: setattr(m.operators[2].arguments[0], "name", "future"), "resize has no argument 'future'"),
        (lambda m: m.operators[2].arguments[0].ClearField("ints"), "does not hold one value"),
        (lambda m: m.operators[2].input_ids.append(77), "unknown"),
        (lambda m: m.settings.pop(0), "lacks its argument 'batch_size'"),
    ],
)
def test_a_whole_file_that_makes_no_sense(photos, edit, message):
    parsed = PipelineDef.FromString(training("cpu", photos).serialize())
    edit(parsed)
    parsed.ClearField("checksum")
    parsed.checksum = zlib.crc32(parsed.SerializeToString())
    with pytest.raises(RuntimeError, match=message):
        ak.Pipeline.deserialize(parsed.SerializeToString())


def test_the_first_formats_still_give_their_batches():
    pipe = ak.Pipeline.deserialize(filename=FIXTURES / "pipeline-v1.pb", file_root=FIXTURES / "images")
    expected = np.load(FIXTURES / "batches-v1.npz")
    batches = take(pipe, 2)
    pipe.restore_checkpoint(filename=FIXTURES / "checkpoint-v1.pb")
    batches += take(pipe, 2)
    assert [batch.names for batch in batches] == expected["names"].tolist()
    assert_same_bytes(np.stack([batch.outputs[1] for batch in batches]), expected["coins"])
    # One level, for CPUs that round a tie of the resize the other way.
    np.testing.assert_allclose(np.stack([batch.outputs[0] for batch in batches]), expected["images"], atol=0.04)


def argument(name, kind, value):
    field = {"int": "ints", "unsigned": "uints", "size_t": "uints", "float": "floats", "bool": "bools"}
    if kind in field or kind in ("string", "char_str"):
        return Arguments(name=name, type=kind, is_vector=False, **{field.get(kind, "strings"): [value]})
    return Arguments(
        name=name, type="enum", is_vector=False, instance_name=kind, enum_value=EnumType(name=kind, value=value)
    )


def tensor(name, is_input=False):
    return InputOutput(
        name=name,
        is_argument_input=is_input,
        device=0,
        dtype=2,
        layout=0,
        color_format=0,
        dims=[2, 1000, 1000, 3],
        num_dims=4,
    )


def rocal_file(root):
    """Field by field, as rocAL writes a reader, a decoder and a fixed brightness."""
    loader = [
        argument("shard_id", "unsigned", 0),
        argument("shard_count", "unsigned", 1),
        argument("cpu_num_threads", "unsigned", 2),
        argument("source_path", "string", str(root)),
        argument("json_path", "string", ""),
        argument("storage_type", "StorageType", 0),
        argument("decoder_type", "DecoderType", 0),
        argument("shuffle", "bool", False),
        argument("loop", "bool", False),
        argument("load_batch_count", "size_t", 2),
        argument("mem_type", "RocalMemType", 0),
        Arguments(name="meta_data_reader", type="shared_ptr", instance_name="MetaDataReader", is_vector=False),
        argument("decoder_keep_original", "bool", True),
        argument("last_batch_policy", "RocalBatchPolicy", 0),
        argument("pad_last_batch_repeated", "bool", True),
        argument("stick_to_shard", "bool", True),
        argument("shard_size", "int", -1),
        argument("enable_checkpointing", "bool", False),
        argument("seed", "unsigned", 1),
        Arguments(name="feature_key_map", type="map_string", is_vector=True, string_vectors=[{}]),
        argument("sequence_length", "unsigned", 0),
        argument("step", "unsigned", 0),
        argument("stride", "unsigned", 0),
        argument("external_file_mode", "ExternalSourceFileMode", 0),
        argument("index_path", "string", ""),
        argument("decoder_keep_orig", "bool", True),
    ]
    reader = [argument("source_path", "char_str", str(root)), argument("reader_type", "MetaDataReaderType", 0)]
    brightness = [argument("alpha", "float", 0.5), argument("beta", "float", 10)]
    return PipelineDef(
        num_threads=2,
        batch_size=2,
        device_id=0,
        seed=1,
        rocal_cpu=True,
        prefetch_queue_depth=2,
        pipe_outputs=[tensor("3")],
        operators=[
            OperatorDef(name="LabelReader_0", module_name="reader", args=reader),
            OperatorDef(name="ImageLoaderSingleShardNode_1", module_name="loader", args=loader, outputs=[tensor("2")]),
            OperatorDef(
                name="BrightnessNode_2",
                module_name="augmentation",
                args=brightness,
                inputs=[tensor("2", True)],
                outputs=[tensor("3")],
            ),
        ],
    )


def test_we_write_what_rocal_writes(photos):
    def graph():
        return fn.brightness_fixed(fn.decoders.image(fn.readers.file(photos)[0]), brightness=0.5, brightness_shift=10)

    ours = PipelineDef.FromString(pipeline("cpu", graph, 2).serialize())
    for message in (ours, *ours.operators):
        for field, _ in message.ListFields():
            if field.number >= 100:
                message.ClearField(field.name)
    assert ours == rocal_file(photos)


def test_rocals_file_loads_and_runs(photos):
    found = samples(ak.Pipeline.deserialize(rocal_file(photos).SerializeToString()))
    assert len(found) == 10
    for name, result in found:
        assert_same_bytes(result, np.rint(pillow(photos / name) * 0.5 + 10).astype("u1"))


def test_rocals_parameters_other_loader_and_decode_size(photos):
    message = rocal_file(photos)
    message.operators[1].name = "ImageLoaderNode_1"
    message.operators[1].outputs[0].dims[1:3] = [64, 80]
    choices = Parameter(param_type=2, param_val_float=[0, 1], frequency=[0.5, 0.5], size=2)
    del message.operators[2].args[:]
    message.operators[2].args.add(name="beta", type="nullptr", is_vector=False)
    message.operators[2].args.add(
        name="alpha", type="float", instance_name="CustomRand", is_vector=False, param=choices
    )
    batches = list(ak.Pipeline.deserialize(message.SerializeToString()))
    flat = [result for _, result in samples(batches) if result.min() == result.max()]
    assert (
        batches[0].outputs[0].shape == (2, 64, 80, 3)
        and 0 < len(flat) < 10
        and all(result.max() <= 25 for result in flat)
    )


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda m: setattr(m.operators[2], "name", "_2"), "did not save what its operator '_2' is"),
        (lambda m: m.operators[2].args.pop(), "'BrightnessNode_2' lacks its argument or input 'beta'"),
        (lambda m: m.operators.pop(1), "'BrightnessNode_2' lacks its argument or input '2'"),
        (lambda m: m.operators.pop(), "no operator makes its output '3'"),
        (lambda m: setattr(m.operators[1].args[5].enum_value, "value", 1), "its storage_type is 1"),
        (lambda m: setattr(m.operators[0].args[1].enum_value, "value", 2), "its reader_type is 2"),
        (lambda m: setattr(m.operators[2].outputs[0], "name", "2"), "a name in use"),
        (lambda m: setattr(m, "device_id", -1), "device_id must be"),
    ],
)
def test_what_rocal_lost_is_refused(photos, edit, message):
    edit(parsed := rocal_file(photos))
    with pytest.raises(RuntimeError, match=message):
        ak.Pipeline.deserialize(parsed.SerializeToString())
