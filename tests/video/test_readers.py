"""rocAL's readers of video, and the decoder of clips, in a pipeline."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import arraykit as ak
from arraykit import fn, types
from arraykit.errors import SampleError
from arraykit.plugin.generic import ROCALGenericIterator
from tests.arrays import assert_same_bytes, host
from tests.pipeline.test_storages import place  # noqa: F401
from tests.pipelines import assert_same_batches, pipeline, samples, take
from tests.video.files import decoded, write

STORED = Path(__file__).parents[1] / "fixtures" / "video-v1"


def all_clips(frames, length, step, stride):
    span = (length - 1) * stride + 1
    return {
        f"{name}#{first}": own[first : first + span : stride]
        for name, own in frames.items()
        for first in range(0, len(own) - span + 1, step)
    }


def assert_clips(batches, expected):
    found = samples(batches)
    assert [name for name, _ in found] == list(expected)
    for name, clip in found:
        assert_same_bytes(clip, expected[name])


def test_every_clip_is_read(device, videos):
    root, frames = videos
    more = {"enable_frame_num": True, "enable_timestamps": True}
    batches = list(pipe := pipeline(device, lambda: fn.readers.video(4, file_root=root, step=5, stride=3, **more)))
    assert_clips(batches, all_clips(frames, 4, 5, 3))
    for batch in batches:
        firsts = [int(name.partition("#")[2]) for name in batch.names]
        assert host(batch.labels).tolist() == [name.startswith("swim") for name in batch.names]
        assert batch.components["frame_num"].tolist() == firsts
        np.testing.assert_allclose(batch.components["timestamps"], np.add.outer(firsts, [0, 3, 6, 9]) / 25)
    assert list(pipe.classes) == ["run", "swim"]


def test_every_storage_gives_the_same(place, videos, frame_folders):  # noqa: F811
    root = place.copy(videos[0])
    assert_clips(pipeline("cpu", lambda: fn.readers.video(3, file_root=root, step=9)), all_clips(videos[1], 3, 9, 1))
    root = place.copy(frame_folders[0])
    pipe = pipeline("cpu", lambda: fn.readers.sequence_reader(root, 3, stride=4))
    assert_clips(pipe, all_clips(frame_folders[1], 3, 3, 4))


@pytest.mark.parametrize(("image_type", "pixel_format"), [("BGR", "bgr24"), ("GRAY", "gray"), ("RGB_PLANAR", "rgb24")])
def test_image_types(videos, image_type, pixel_format):
    path = videos[0] / "run/a.mp4"
    (batch,) = pipeline("cpu", lambda: fn.readers.video(2, file_root=path, image_type=image_type, step=99))
    expected = decoded(path, pixel_format)[:2].reshape(2, 48, 64, -1)
    assert_same_bytes(batch.outputs[0][0], expected.transpose(0, 3, 1, 2) if image_type == "RGB_PLANAR" else expected)


def test_video_resize_and_rearranging(device, videos):
    def graph():
        clips, labels = fn.readers.video_resize(3, 20, 16, file_root=videos[0], step=20, normalized=True)
        return fn.sequence_rearrange(clips, new_order=[2, 0, 0, 1]), labels

    expected = all_clips(videos[1], 3, 20, 3)
    (batch,) = pipeline(device, graph, 8)
    resized = np.stack([ak.ops.resize(clip, (16, 20))[[2, 0, 0, 1]] for clip in expected.values()])
    np.testing.assert_allclose(host(batch.outputs[0]), resized / 255, atol=1.01 / 255)
    assert host(batch.outputs[1]).tolist() == [0, 0, 0, 1, 1]


def augmented(x):
    x = fn.random_resized_crop(x, size=(20, 24))
    x = fn.flip(x, horizontal=fn.random.coin_flip())
    x = fn.rotate(x, angle=fn.uniform([-20, 20]), when=fn.random.coin_flip())
    return fn.crop_mirror_normalize(x, mean=100, std=50, output_layout=types.NFCHW)


def test_a_graph_fuses_and_treats_frames_alike(device, videos):
    """The oracle is the same graph, with the same node ids and so the same draws, on one frame of each video."""
    root, frames = videos

    def of_clips():
        return augmented(fn.decoders.video(fn.readers.file(root, ["*"])[0], stride=8))  # which have 3 or 4 frames

    (batch,) = pipe = pipeline(device, of_clips)
    assert "only the window" in pipe.explain() and "random_resized_crop + flip" in pipe.explain()
    assert_same_batches(list(pipeline(device, of_clips).build(fuse=False)), [batch])
    assert batch.shapes[0][:, 0].tolist() == [4, 3, 3, 4] and not host(batch.outputs[0])[1, 3].any()
    for at in (0, 2):
        stills = [own[8 * at] for own in frames.values()]
        (expected,) = pipeline(device, lambda: augmented(fn.copy(fn.external_source(stills)[0])))  # noqa: B023
        assert_same_bytes(batch.outputs[0][:, at], expected.outputs[0])


@pytest.mark.slow
def test_array_passes_take_clips_of_unequal_lengths(device):
    clips = [np.random.default_rng(count).random((count, 5, 6, 3)) for count in (2, 5, 3, 4)]
    data = ak.data.wrap([{"clip": clip} for clip in clips], clip=ak.data.Video("clip"))
    (batch,) = ak.Loader(data, ak.transforms.Normalize([0.1, 0.2, 0.3], 2), 4, device=device)
    for ours, clip in zip(batch["clip"], clips, strict=True):
        np.testing.assert_allclose(host(ours), ((clip - [0.1, 0.2, 0.3]) / 2).transpose(0, 3, 1, 2), atol=1e-6)


def test_a_window_in_time_is_all_that_is_decoded(videos):
    def graph():
        clips = fn.decoders.video(fn.readers.file(videos[0], ["*"])[0])
        return fn.slice(clips, anchor=[5, 2], shape=[3, 9], axes=[0, 2])

    assert_clips(pipeline("cpu", graph), {name: own[5:8, :, 2:11] for name, own in videos[1].items()})


def test_an_iterator_converts_clips(videos):
    def graph():
        return fn.readers.video(2, file_root=videos[0] / "run/a.mp4", step=99)

    pipe = pipeline("cpu", graph, 1, tensor_layout=types.NFCHW, mean=[1, 2, 3], std=[2], reverse_channels=True)
    expected = (videos[1]["run/a.mp4"][:2, ..., ::-1] - np.float32([1, 2, 3])) / 2
    np.testing.assert_allclose(next(iter(pipe)).outputs[0][0], expected.transpose(0, 3, 1, 2), atol=1e-4)
    (clips,), _ = next(iter(ROCALGenericIterator(pipe, tensor_layout=types.NFHWC)))
    np.testing.assert_allclose(clips[0], expected, atol=1e-4)


def test_shards_serializing_and_resuming(videos):
    def shard(shard_id, **settings):
        def graph():
            given = {"shard_id": shard_id, "num_shards": 2, "random_shuffle": True}
            return augmented(fn.readers.video(2, file_root=videos[0], step=4, **given))

        return pipeline("cpu", graph, enable_checkpointing=True, **settings)

    assert sorted(name for at in (0, 1) for name, _ in samples(shard(at))) == sorted(all_clips(videos[1], 2, 4, 1))
    whole, pipe = take(shard(1), 5), shard(1, num_threads=1)
    take(pipe, 2)
    resumed = ak.Pipeline.deserialize(pipe.serialize())
    resumed.restore_checkpoint(pipe.checkpoint())
    assert_same_batches(take(resumed, 3), whole[2:])


@pytest.mark.parametrize(
    ("text", "options", "firsts"),
    [
        ("run/a.mp4 7 4 9\n", {"file_list_frame_num": True}, range(4, 8)),
        ('\ufeffpath,label,start\r\n\r\n"run\\a.mp4",7,26,\r\n', {"file_list_frame_num": True}, range(26, 29)),
        ("# seconds\nrun/a.mp4\t7\t0.1\t0.3", {}, range(3, 6)),
        ("run/a.mp4 7 0.1 0.3", {"file_list_include_preceding_frame": True}, range(2, 7)),
        ('"run/a.mp4";"7";"";"2E-01"', {}, range(4)),
        ("run/b.mkv 7 0.72 0.88", {}, range(18, 21)),
    ],
)
def test_a_list_chooses_parts(videos, tmp_path, text, options, firsts):
    (tmp_path / "list.txt").write_text(text, newline="")
    given = {"file_root": videos[0], "file_list": tmp_path / "list.txt", **options}
    (batch,) = pipeline("cpu", lambda: fn.readers.video(2, **given), 9)
    name = batch.names[0].partition("#")[0]
    assert_clips([batch], {f"{name}#{first}": videos[1][name][first : first + 2] for first in firsts})
    assert set(batch.labels) == {7}


@pytest.mark.parametrize(
    ("line", "error", "message"),
    [
        ("a.mp4", ValueError, "line 1 of .*list.txt must be a path, an integer label"),
        ("a.mp4 0 0,3", ValueError, "a start and an end in seconds, got 'a.mp4 0 0,3'"),
        ("a.mp4 0 0 9", SampleError, "a.mp4: it has 0.4 seconds, and its line in the list asks for 0 to 9"),
        ("a.mp4 0 0.3 0.1", SampleError, "asks for 0.3 to 0.1"),
        ("gone.mp4 0", SampleError, "gone.mp4: it cannot be read"),
    ],
)
def test_a_bad_line_is_an_error(tmp_path, line, error, message):
    write(tmp_path / "a.mp4", 10)
    (tmp_path / "list.txt").write_text(line)
    with pytest.raises(error, match=message):
        pipeline("cpu", lambda: fn.readers.video(2, file_root=tmp_path / "list.txt")).build()


def test_short_and_cut_off_videos_are_errors_or_are_skipped(videos, tmp_path):
    shutil.copytree(videos[0], tmp_path, dirs_exist_ok=True)
    (tmp_path / "swim/e.mkv").write_bytes((tmp_path / "run/b.mkv").read_bytes()[:-900])

    def graph():
        return fn.readers.video(20, file_root=tmp_path, step=99)

    with pytest.raises(SampleError, match=r"c\.avi: it has 17 frames to use, and a clip needs 20"):
        pipeline("cpu", graph).build()
    pipe = pipeline("cpu", graph, on_error="skip")
    assert [name for name, _ in samples(pipe)] == ["run/a.mp4#0", "run/b.mkv#0", "swim/d.webm#0"]
    assert [Path(name).name for name in pipe.skipped] == ["c.avi", "e.mkv"]


def test_frames_of_two_sizes_are_an_error(frame_folders, tmp_path):
    shutil.copytree(frame_folders[0] / "run/a", tmp_path, dirs_exist_ok=True)
    Image.new("RGB", (9, 8)).save(tmp_path / "frame 1.jpg")
    with pytest.raises(SampleError, match=r"frame 1.jpg: its height and width are \(8, 9\), but .* are \(48, 64\)"):
        list(pipeline("cpu", lambda: fn.readers.sequence_reader(tmp_path, 2)))


@pytest.mark.parametrize("name", ["video", "sequence_reader", "folder"])
def test_stored_graphs_open(name):
    pipe = ak.Pipeline.deserialize((STORED / f"{name}.pb").read_bytes(), file_root=STORED / "data")
    assert_same_bytes(next(iter(pipe)).outputs[0], np.load(STORED / f"{name}.npy"))
