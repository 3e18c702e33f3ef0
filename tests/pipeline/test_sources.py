"""What every reader must do. Each kind holds the same pictures, and the label of picture i is i % 3 + 1."""

import shutil
from typing import NamedTuple

import numpy as np
import pytest

import arraykit as ak
from arraykit import fn, types
from tests.arrays import host
from tests.datasets import encoded, example, pictures, record, rectangle, write_coco, write_tar
from tests.pipelines import assert_same_batches, pipeline, take
from tests.record_files import datum, image_record, tensor, tensors, write_lmdb, write_recordio

COUNT = 11
PICTURES = pictures(COUNT)
FILES = [encoded(picture) for picture in PICTURES]
LABELS = [index % 3 + 1 for index in range(COUNT)]
PARTS = range(4), range(4, COUNT)


def write_files(root, files):
    for index, data in enumerate(files):
        (root / f"{index:02}.png").write_bytes(data)
    (root / "list.txt").write_text("".join(f"{index:02}.png {label}\n" for index, label in enumerate(LABELS)))


def write_instances(root, files):
    write_coco(root, [(FILES[0], [rectangle(1, 1, 5, 5, (7, 8, 90)[label - 1])]) for label in LABELS])
    write_files(root / "images", files)


def write_shards(root, files):
    for number, part in enumerate(PARTS):
        members = {f"{i}.{ext}": data for i in part for ext, data in (("png", files[i]), ("cls", b"%d" % LABELS[i]))}
        write_tar(root / f"{number}.tar", members)


def write_records(root, files):
    for number, part in enumerate(PARTS):
        examples = (example({"image/encoded": [files[i]], "image/class/label": [LABELS[i]]}) for i in part)
        (root / f"train-{number}-of-2").write_bytes(b"".join(map(record, examples)))


def write_batches(root, files):
    for number, part in enumerate(PARTS):
        labels = {i: LABELS[i] if files[i] == FILES[i] else 200 for i in part}
        data = (bytes([labels[i]]) + PICTURES[i].transpose(2, 0, 1).tobytes() for i in part)
        (root / f"data_batch_{number}.bin").write_bytes(b"".join(data))


def write_datums(root, files):
    write_lmdb(root / "db", list(map(datum, files, LABELS)))


def write_tensors(root, files):
    write_lmdb(root / "db", [tensors(tensor(files[i]), tensor(np.int32([LABELS[i]]))) for i in range(COUNT)])


def write_recordios(root, files):
    for number, part in enumerate(PARTS):
        write_recordio(root / f"{number}.rec", [image_record(files[i], LABELS[i], i) for i in part], index=number)


def write_raw_records(root, files):
    write_records(root, [PICTURES[i].tobytes() if files[i] == FILES[i] else bytes(90) for i in range(COUNT)])


def raw_images(root, **keywords):
    files = fn.readers.tfrecord(root, **keywords)["image/encoded"]
    return fn.decoders.image_raw(files, max_decoded_height=32, max_decoded_width=32)


def listed(root):
    return [(root / f"{index:02}.png", label) for index, label in enumerate(LABELS)]


KINDS = {
    "file": (write_files, lambda root, **k: fn.decoders.image(fn.readers.file(root, None, root / "list.txt", **k)[0])),
    "coco": (
        write_instances,
        lambda root, **k: fn.decoders.image(
            fn.readers.coco(root / "instances.json", file_root=root / "images", **k)[0]
        ),
    ),
    "webdataset": (write_shards, lambda root, **k: fn.decoders.image(fn.readers.webdataset(root, **k))),
    "tfrecord": (write_records, lambda root, **k: fn.decoders.image(fn.readers.tfrecord(root, **k)["image/encoded"])),
    "cifar10": (write_batches, lambda root, **k: fn.readers.cifar10(root, types.RGB, **k)),
    "caffe": (write_datums, lambda root, **k: fn.decoders.image(fn.readers.caffe(root, **k)[0])),
    "caffe2": (write_tensors, lambda root, **k: fn.decoders.image(fn.readers.caffe2(root, **k)[0])),
    "mxnet": (write_recordios, lambda root, **k: fn.decoders.image(fn.readers.mxnet(root, **k))),
    "raw": (write_raw_records, raw_images),
    "external": (write_files, lambda root, **k: fn.external_source(listed(root), **k)[0]),
}


class Data(NamedTuple):
    kind: str
    root: object

    def pipeline(self, device="cpu", then=lambda x: x, reader=(), **settings):
        return pipeline(device, lambda: then(KINDS[self.kind][1](self.root, **dict(reader))), **settings)


@pytest.fixture(scope="module", params=KINDS)
def data(request, tmp_path_factory):
    KINDS[request.param][0](root := tmp_path_factory.mktemp("data"), FILES)
    return Data(request.param, root)


def indices(batches):
    """Of the pictures that they hold, which must have their own labels."""
    found = []
    for batch in batches:
        for image, label in list(zip(host(batch.outputs[0]), host(batch.labels), strict=True))[
            : len(batch) - batch.padding
        ]:
            (index,) = [index for index, picture in enumerate(PICTURES) if np.array_equal(image, picture)]
            assert label == LABELS[index]
            found.append(index)
    return found


def flipped(x):
    return fn.flip(x, horizontal=fn.random.coin_flip())


def test_an_epoch_has_each_sample_in_order(device, data):
    batches = list(data.pipeline(device))
    assert indices(batches) == list(range(COUNT)) and [len(batch) for batch in batches] == [4, 4, 3]
    assert len({name for batch in batches for name in batch.names}) == COUNT
    assert batches[0].image_sizes.tolist() == [[32, 32]] * 4


@pytest.mark.parametrize("shuffle", ["random_shuffle", "global_shuffle"])
def test_shards_share_out_a_new_order_each_epoch(data, shuffle):
    shards = [data.pipeline(batch_size=2, reader={"shard_id": k, "num_shards": 3, shuffle: True}) for k in range(3)]
    first, second = ([index for shard in shards for index in indices(shard)] for _ in range(2))
    assert sorted(first) == sorted(second) == list(range(COUNT)) and first != second
    assert {len(shard) for shard in shards} == {2}


def test_it_moves_as_a_file_and_resumes(data, tmp_path):
    pipe = data.pipeline(then=flipped, reader={"random_shuffle": True}, enable_checkpointing=True)
    take(pipe, 4)
    moved = shutil.copytree(data.root, tmp_path / "moved")
    root = moved / "images" if data.kind == "coco" else moved
    given = {"callables": {"source": listed(data.root)}} if data.kind == "external" else {"file_root": root}
    resumed = ak.Pipeline.deserialize(pipe.serialize(), num_threads=1, **given)
    resumed.restore_checkpoint(pipe.checkpoint())
    assert_same_batches(take(resumed, 4), take(pipe, 4))
    assert str(data.root) not in str(vars(resumed.get_handle().reader))


def test_a_bad_sample_is_named_or_skipped(data, tmp_path):
    KINDS[data.kind][0](tmp_path, [*FILES[:5], FILES[5][:90], *FILES[6:]])
    damaged = data._replace(root=tmp_path)
    batches = iter(damaged.pipeline())
    assert indices([next(batches)]) == [0, 1, 2, 3]
    with pytest.raises(ak.SampleError, match=r"(5\.png|#1|mdb#5): .*on_error") as caught:
        next(batches)
    assert indices(batches) == [8, 9, 10] and caught.value.path.startswith(str(tmp_path))

    batches = list(pipe := damaged.pipeline(on_error="skip"))
    assert set(indices(batches)) == set(range(COUNT)) - {5} and batches[1].substituted.tolist() == [0, 1, 0, 0]
    assert len(pipe.skipped) == 1 and caught.value.path.endswith(pipe.skipped[0])


def test_labels_pass_a_cache_and_reach_a_function(data):
    seen = set()

    def note(image, label):
        seen.add((image.tobytes(), int(label)))
        return image

    def then(x):
        labels = type(x)(x.builder, None)
        return fn.python_function(x if data.kind == "external" else fn.cache(x), labels, function=note)

    assert indices(take(data.pipeline(then=then), 6)) == list(range(COUNT)) * 2
    assert seen == {(picture.tobytes(), label) for picture, label in zip(PICTURES, LABELS, strict=True)}


def test_one_hot_labels(device, data):
    pipe = data.pipeline(device, lambda x: (x, fn.one_hot(num_classes=5)))
    batch, expected = next(iter(pipe)), np.eye(5, dtype=np.int32)[LABELS[:4]]
    pipe.get_one_hot_encoded_labels((out := np.empty((4, 5), np.int32)).ctypes.data, types.HOST_MEMORY)
    assert (host(batch.outputs[1]) == expected).all() and (out == expected).all()
    assert (pipe._one_hot_encoding, pipe._num_classes) == (True, 5)


def test_a_label_must_have_a_column(data):
    with pytest.raises(ValueError, match="one_hot: a label is 3, but num_classes is 3"):
        data.pipeline(then=lambda x: (x, fn.one_hot(num_classes=3))).run()


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "external"])
def test_a_wrong_path_is_named(kind, tmp_path):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        Data(kind, tmp_path / "nowhere").pipeline().build()
