"""``ak.data.Video`` in every kind of data set, and transforms of its clips."""

import pickle
import shutil

import numpy as np
import pytest
from PIL import Image

import arraykit as ak
from arraykit import transforms as T
from arraykit.data import Video
from arraykit.errors import SampleError
from tests.arrays import assert_same_bytes, host
from tests.datasets import write_tar
from tests.video.files import write


def planar(frames):
    return frames.transpose(0, 3, 1, 2)


def start_of(clip, frames, stride):
    """Where the clip lies in its video. It must be there exactly once."""
    span = (len(clip) - 1) * stride + 1
    starts = range(len(frames) - span + 1)
    (start,) = [at for at in starts if np.array_equal(host(clip), planar(frames[at : at + span : stride]))]
    return start


def loader(data, transform=None, batch_size=4, **options):
    return ak.Loader(data, transform, batch_size, **{"device": "cpu", "num_threads": 2} | options)


def sharded(root, names, folder):
    write_tar(folder / "0.tar", {f"{at}.video": (root / name).read_bytes() for at, name in enumerate(names)})
    return folder


MAKERS = {
    "folder": lambda root, names, _, **options: ak.data.folder(Video(root, **options)),
    "paths": lambda root, names, _, **options: ak.data.table({"a": names}, root=root, video=Video("a", **options)),
    "bytes": lambda root, names, _, **options: ak.data.table(
        {"a": [{"bytes": (root / name).read_bytes(), "path": None} for name in names]}, video=Video("a", **options)
    ),
    "wrap": lambda root, names, _, **options: ak.data.wrap(
        [(root / name, 0) for name in names], video=Video(0, **options)
    ),
    "webdataset": lambda *where, **options: ak.data.webdataset(sharded(*where), video=Video("video", **options)),
}


@pytest.mark.parametrize("kind", MAKERS)
def test_the_centre_is_taken_unless_the_loader_shuffles(videos, tmp_path, kind):
    root, frames = videos
    data = pickle.loads(pickle.dumps(MAKERS[kind](root, list(frames), tmp_path, length=4, stride=2)))
    (batch,) = loader(data)
    for at, own in enumerate(frames.values()):
        assert start_of(batch["video"][at], own, 2) == start_of(data[at]["video"], own, 2) == (len(own) - 7) // 2
    shuffled = loader(data.subset([2]), shuffle=True)
    starts = [start_of(next(iter(shuffled))["video"][0], frames["swim/c.avi"], 2) for _ in range(12)]
    assert len(set(starts)) > 4


def test_random_clips_cover_the_video_and_resume(videos):
    data = ak.data.folder(Video(videos[0], 8, 2)).subset([2])  # of 17 frames, so it has three starts

    def starts(of, epochs):
        return [start_of(batch["video"][0], videos[1]["swim/c.avi"], 2) for _ in range(epochs) for batch in of]

    whole, first, second = (loader(data, shuffle=True, num_threads=threads) for threads in (2, 1, 1))
    expected = starts(whole, 12)
    assert set(expected) == {0, 1, 2} and starts(loader(data, shuffle=True, seed=1), 12) != expected
    assert starts(first, 5) == expected[:5]
    second.load_state_dict(first.state_dict())
    assert starts(second, 7) == expected[5:]


def test_two_videos_of_a_sample_get_the_same_frames(videos):
    data = ak.data.table({"a": list(videos[1])}, root=videos[0], x=Video("a", 3), y=Video("a", 3))
    (batch,) = loader(data, T.RandomResizedCrop(16), shuffle=True)
    assert_same_bytes(batch["x"], batch["y"])


def test_without_a_length_nothing_is_cut(device, videos):
    data = ak.data.folder(Video(videos[0]))
    (batch,) = loader(data, device=device)
    assert (data.fields, data.classes, host(batch["label"]).tolist()) == (
        ["video", "label"],
        ["run", "swim"],
        [0, 0, 1, 1],
    )
    for clip, own in zip(batch["video"], videos[1].values(), strict=True):
        assert_same_bytes(clip, planar(own))


def test_a_short_video_is_an_error_unless_skipped_or_padded(videos):
    root, frames = videos
    data, short = ak.data.folder(Video(root, 10, 2)), frames["swim/c.avi"]
    with pytest.raises(SampleError, match=r'c\.avi: it has 17 frames, and a clip needs 19; .* pad="last"'):
        list(loader(data))
    skipping = loader(data, on_error="skip")
    assert len(next(iter(skipping))["name"]) == 3 and skipping.skipped == ["swim/c.avi"]
    for pad, last in (("last", 16), ("loop", 1)):
        assert_same_bytes(
            ak.data.folder(Video(root, 10, 2, pad=pad))[2]["video"], planar(short[[*range(0, 17, 2), last]])
        )


def test_a_vast_clip_is_refused(videos):
    with pytest.raises(SampleError, match=r"a\.mp4: a clip of 1,000,000 of its frames has 17 GiB, and the limit is 16"):
        ak.data.folder(Video(videos[0], 10**6, pad="loop", dtype="uint16"))[0]


def test_folders_of_frames(frame_folders):
    root, frames = frame_folders
    data = ak.data.folder(Video(root, 4, 3, start=1))
    table = ak.data.table({"a": list(frames)}, root=root, video=Video("a", 4, 3, start=1))
    expected = np.stack([planar(own[1::3, 16:32, 24:40]) for own in frames.values()])
    for each in (data, table):
        (batch,) = loader(each, T.CenterCrop(16))
        assert_same_bytes(batch["video"], expected)
        assert batch["name"] == list(frames)
    assert data.values("label").tolist() == [0, 1] and ak.data.folder(Video(root / "run")).fields == ["video"]


def test_a_folder_of_both_kinds_is_refused(videos, frame_folders, tmp_path):
    shutil.copytree(videos[0], tmp_path, dirs_exist_ok=True)
    shutil.copytree(frame_folders[0] / "run", tmp_path / "run", dirs_exist_ok=True)  # the frames of run/a.mp4
    assert len(ak.data.folder(Video(tmp_path))) == 4
    shutil.copytree(frame_folders[0] / "run", tmp_path / "swim", dirs_exist_ok=True)
    with pytest.raises(ValueError, match="has video files, and also folders of frames such as swim/a"):
        ak.data.folder(Video(tmp_path))
    with pytest.raises(ValueError, match=r"for videos give ak\.data\.Video"):
        ak.data.folder(videos[0])


def test_depth_is_kept_if_all_files_have_it(tmp_path):
    write(tmp_path / "a.mkv", 3, pix_fmt="yuv420p10le")
    assert ak.data.folder(Video(tmp_path))[0]["video"].dtype == np.uint16
    assert ak.data.folder(Video(tmp_path, dtype="uint8", mode="L"))[0]["video"].shape == (3, 1, 48, 64)
    write(tmp_path / "b.mkv", 3)
    assert ak.data.folder(Video(tmp_path))[0]["video"].dtype == np.uint8


RECIPES = [
    [T.RandomResizedCrop(24), T.RandomHorizontalFlip(), T.ColorJitter(0.4, 0.4, 0.4, 0.1), T.Normalize(0.5, 0.2)],
    [T.Resize(30), T.RandomCrop(24, padding=4), T.TrivialAugmentWide(), T.RandomErasing(), T.ToTensor()],
    [T.Resize((20, 24)), T.Lambda(lambda x: x[..., ::-1]), T.RandomRotation(20), T.Grayscale(), T.CutMix()],
    [T.Resize((20, 24)), T.Cache(), T.Mosaic(), T.GaussianBlur(3)],
]


@pytest.mark.parametrize("steps", RECIPES)
def test_transforms_treat_a_clip_as_they_do_its_frames(device, videos, steps):
    clips, recipe = [own[:3] for own in videos[1].values()], T.Compose(steps)

    def batch_of(kind, cells):
        labels = {"label": ak.data.Label("label")} if isinstance(steps[-1], T.CutMix) else {}
        data = ak.data.table({"x": cells, "label": [0, 1, 2, 3]}, x=kind("x"), **labels)
        return next(iter(loader(data, recipe, device=device)))

    ours = batch_of(Video, clips)
    for at in (0, 2):
        expected = batch_of(ak.data.Image, [clip[at] for clip in clips])
        assert_same_bytes(ours["x"][:, at], expected["x"])
        assert_same_bytes(ours.get("label", np.empty(0)), expected.get("label", np.empty(0)))


def test_subsampling_decodes_only_its_frames(device, videos):
    root, frames = videos
    steps = [T.UniformTemporalSubsample(5), T.CenterCrop(16)]
    early, late = (loader(ak.data.folder(Video(root)), T.Compose(steps[::way]), device=device) for way in (1, -1))
    assert "temporal_subsample" in late.explain() and "temporal_subsample" not in early.explain()
    assert_same_bytes(clips := next(iter(early))["video"], next(iter(late))["video"])
    assert_same_bytes(clips[0], planar(frames["run/a.mp4"][[0, 7, 14, 21, 29], 16:32, 24:40]))


def test_calling_a_transform(videos):
    path, frames = videos[0] / "run/a.mp4", videos[1]["run/a.mp4"]
    recipe = T.load(T.Compose([T.UniformTemporalSubsample(3), T.CenterCrop(16)]).save())
    expected = planar(frames[[0, 14, 29], 16:32, 24:40])
    for given in (path, Video(path.read_bytes()), frames, planar(frames), Video(frames, layout="FHWC")):
        assert_same_bytes(recipe(given), expected)
    assert_same_bytes(recipe(np.stack([frames, frames])), np.stack([expected, expected]))
    pair = T.RandomHorizontalFlip(1)({"video": Video(path, 2, start=3), "mask": frames[0, ..., 0]})
    assert_same_bytes(pair["video"], planar(frames[3:5, :, ::-1]))
    assert_same_bytes(pair["mask"], frames[0, :, ::-1, 0])


def test_a_preview_shows_a_frame(videos, tmp_path):
    loader(ak.data.folder(Video(videos[0], 3)), T.Normalize(0.5, 0.2)).preview(tmp_path / "a.png", 1)
    middle, sheet = videos[1]["run/a.mp4"][14], np.asarray(Image.open(tmp_path / "a.png"))
    assert abs(sheet[4:244, 4:324][::5, ::5].astype(int) - middle).max() <= 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda root: Video(root, 0), "Video: length must be an integer from 1"),
        (lambda root: Video(root, start="middle"), '"random", "center" or the number of a frame'),
        (lambda root: Video(root, pad="loop"), "give a length too"),
        (lambda root: ak.data.folder(Video(root, layout="FCHW")), "layout does not apply"),
        (lambda root: ak.data.folder(Video(root, dtype="f4")), "dtype must be one of uint8, uint16"),
        (lambda root: ak.data.arrays(x=Video(np.zeros((2, 5, 8, 8, 3)), 2)), "length does not apply"),
        (lambda root: T.UniformTemporalSubsample(2)(np.zeros((8, 8, 3))), "must be clips"),
        (lambda root: loader(ak.data.folder(Video(root)), T.UniformTemporalSubsample(2, p=0.5)), "apply to all"),
        (lambda root: loader(ak.data.folder(Video(root, 2)), T.Cache(), shuffle=True), "Cache"),
        (
            lambda root: ak.data.table(
                {"a": ["run/a.mp4"], "b": [[[0, 0, 1, 1]]]}, root=root, v=Video("a"), b=ak.data.Boxes("b")
            ),
            "cannot lie on a video",
        ),
    ],
)
def test_what_is_refused(videos, make, message):
    with pytest.raises(ValueError, match=message):
        make(videos[0])
