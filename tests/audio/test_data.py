"""Audio from every kind of data set and reader: fields, rates, shards, saved pipelines and resuming."""

import io
import pickle
import tarfile
from pathlib import Path

import numpy as np
import pytest

import arraykit as ak
from arraykit import fn, types
from arraykit import transforms as T
from arraykit.cli.main import main
from arraykit.data import Audio
from arraykit.device import on_host
from arraykit.errors import StorageError
from arraykit.files import paths
from tests.audio.sounds import assert_near, decoded, encoded, pipeline, resampled, samples_of, sound, write
from tests.storages import MemoryFile, MemoryStorage

SIGNALS = [sound(400 + 100 * place, 1 + place % 2, place) for place in range(6)]
NAMES = [f"{'ab'[place // 3]}/clip.{place}.{'flac' if place % 3 else 'wav'}" for place in range(6)]
FILES = {name: encoded(x, 8000, name.rpartition(".")[2]) for name, x in zip(NAMES, SIGNALS, strict=True)}
LABELS = [0, 0, 0, 1, 1, 1]
FIXTURES = Path(__file__).parents[1] / "fixtures" / "audio-v1"


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """A folder of clips, a list and a table of them, and a shard."""
    root = tmp_path_factory.mktemp("audio")
    write(root / "clips", FILES)
    lines = "".join(f"{name},{label}\n" for name, label in zip(NAMES, LABELS, strict=True))
    (root / "clips.csv").write_text(f"path,label\n{lines}")
    (root / "clips.txt").write_text(lines.replace(",", " "))
    with tarfile.open(root / "clips.tar", "w") as archive:
        for name, label in zip(NAMES, LABELS, strict=True):
            for member, data in ((name, FILES[name]), (f"{name.rpartition('.')[0]}.cls", b"%d" % label)):
                (info := tarfile.TarInfo(member)).size = len(data)
                archive.addfile(info, io.BytesIO(data))
    return root


@pytest.fixture
def remote(monkeypatch):
    monkeypatch.setitem(paths._storages, "sounds://", storage := MemoryStorage())
    storage.files |= {f"sounds://clips/{name}": data for name, data in FILES.items()}
    return storage


def in_parquet(root):
    """As Hugging Face's data sets are stored."""
    arrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    structs = [{"bytes": data, "path": name} for name, data in FILES.items()]
    parquet.write_table(arrow.table({"audio": structs, "label": LABELS}), root / "clips.parquet")
    return ak.data.table(root / "clips.parquet")


class Decoding:
    """Has the method and the fields of torchcodec's ``AudioDecoder`` that a data set needs."""

    def __init__(self, values):
        self.data, self.sample_rate = values, 8000

    def get_all_samples(self):
        return self


DATA_SETS = {
    "folder": lambda root: ak.data.folder(root / "clips"),
    "folder of a field": lambda root: ak.data.folder(Audio(root / "clips")),
    "URL": lambda root: ak.data.folder("sounds://clips"),
    "table": lambda root: ak.data.table(root / "clips.csv", root=root / "clips", audio=Audio("path"), label="label"),
    "parquet": in_parquet,
    "shard": lambda root: ak.data.webdataset(root / "clips.tar"),
    "shard by extension": lambda root: ak.data.webdataset(root / "clips.tar", audio="flac;wav", label="cls"),
    "wrapped bytes": lambda root: ak.data.wrap(list(zip(FILES.values(), LABELS, strict=True)), audio=0, label=1),
    "wrapped arrays": lambda root: ak.data.wrap(
        [((x.T * 2**15).astype(np.int16), label) for x, label in zip(SIGNALS, LABELS, strict=True)],
        audio=Audio(0, sample_rate=8000),
        label=1,
    ),
    "decoders": lambda root: ak.data.wrap(
        [{"audio": Decoding(x.T), "label": label} for x, label in zip(SIGNALS, LABELS, strict=True)]
    ),
    "decoded structs": lambda root: ak.data.wrap(
        [
            {"audio": {"path": "gone.wav", "array": x.T.astype(float), "sampling_rate": 8000}, "label": label}
            for x, label in zip(SIGNALS, LABELS, strict=True)
        ]
    ),
}


@pytest.mark.parametrize("kind", DATA_SETS)
def test_a_data_set_gives_audio_channels_first_with_its_rate(root, remote, kind):
    data = DATA_SETS[kind](root)
    assert data.fields == ["audio", "label", "sample_rate"] and data[1]["sample_rate"] == 8000
    (batch,) = ak.Loader(data, batch_size=6, device="cpu")
    assert batch["label"].tolist() == LABELS and batch["sample_rate"].tolist() == [8000] * 6
    assert data.values("sample_rate").tolist() == [8000] * 6
    for ours, x in zip(batch["audio"], SIGNALS, strict=True):
        np.testing.assert_array_equal(ours, x.T, strict=True)


READERS = {
    "list": lambda root: fn.decoders.audio(
        fn.readers.file()[0], file_root=root / "clips", file_list_path=root / "clips.txt", stick_to_shard=False
    ),
    "URL": lambda root: fn.decoders.audio(fn.readers.file("sounds://clips")[0]),
    "paths of URLs": lambda root: fn.decoders.audio(fn.readers.file("sounds://clips", gives_paths=True)[0]),
    "shard": lambda root: fn.decoders.audio(fn.readers.webdataset(root / "clips.tar")),
    "bytes": lambda root: fn.decoders.audio(
        fn.external_source(list(zip(FILES.values(), LABELS, strict=True)), decode=False)[0]
    ),
}


@pytest.mark.parametrize("kind", READERS)
def test_the_decoder_takes_any_readers_files(root, remote, kind):
    with ak.Pipeline(6, rocal_cpu=True) as pipe:
        pipe.set_outputs(READERS[kind](root))
    batch = next(iter(pipe))
    assert batch.labels.tolist() == LABELS
    for ours, x in zip(samples_of(batch), SIGNALS, strict=True):
        np.testing.assert_array_equal(ours, x)


def test_of_a_large_remote_file_only_the_window_is_fetched_and_a_failing_server_is_no_bad_file(remote, monkeypatch):
    remote.files["sounds://long/a.wav"] = encoded(np.zeros(5_000_000, np.int16))
    fetched, read = [], MemoryFile.read
    monkeypatch.setattr(MemoryFile, "read", lambda *arguments: fetched.append(arguments[2]) or read(*arguments))
    loader = ak.Loader(ak.data.folder("sounds://long"), T.RandomCropAudio(100), device="cpu", on_error="skip")
    assert next(iter(loader))["audio"].shape == (1, 1, 100) and sum(fetched) < 1 << 20

    def failing(file, offset, nbytes):
        if offset < 5_000_000 < offset + nbytes:
            raise StorageError("sounds://long", "the server is down")
        return read(file, offset, nbytes)

    monkeypatch.setattr(MemoryFile, "read", failing)
    with pytest.raises(StorageError, match="the server is down"):
        list(ak.Loader(ak.data.folder("sounds://long"), device="cpu", on_error="skip"))


def test_rates_are_resampled_or_refused_in_every_part_of_a_data_set(tmp_path):
    write(tmp_path, {"a.wav": encoded(SIGNALS[0], 8000), "b.wav": encoded(SIGNALS[1], 22050)})
    data = ak.data.folder(tmp_path)
    with pytest.raises(ak.SampleError, match=r"b\.wav: its sample rate is 22050.*ak\.data\.Audio"):
        data.subset([1])[0]
    by_field = ak.Loader(ak.data.folder(Audio(tmp_path, sample_rate=16000, mono=True)), batch_size=2, device="cpu")
    by_transform = ak.Loader(data, T.Compose([T.ResampleAudio(new_freq=16000), T.ToMono()]), 2, device="cpu")
    for (batch,) in (by_field, by_transform):
        assert batch["sample_rate"].tolist() == [16000, 16000]
        for ours, x, rate in zip(batch["audio"], SIGNALS, (8000, 22050), strict=False):
            assert_near(ours, resampled(x, rate, 16000, 6, 0.99 * min(16000 / rate, 1)).mean(axis=1))
    with pytest.raises(ValueError, match="sample_rate is 16000, but the audio's sample rate is 8000"):
        next(iter(ak.Loader(data, T.MelSpectrogram(), device="cpu")))
    with pytest.raises(ValueError, match="no sample rate; give sample_rate"):
        ak.data.arrays(audio=Audio(np.zeros((3, 50))))


def test_two_fields_get_one_crop_and_a_rate_each(root):
    data = ak.data.table(root / "clips.csv", root=root / "clips", noisy=Audio("path", mono=True), clean=Audio("path"))
    (batch,) = ak.Loader(data, T.RandomCropAudio(64), 6, device="cpu")
    assert list(batch) == ["noisy", "clean", "sample_rate", "clean_sample_rate", "name"]
    assert_near(batch["noisy"], np.stack([each.mean(axis=0) for each in batch["clean"]]))


def test_spectrograms_of_mono_and_stereo_files_are_normalized_alike(root):
    data, power = ak.data.folder(root / "clips"), T.Spectrogram(16)
    (ours,), (plain,) = (
        ak.Loader(data, each, 6, device="cpu") for each in (T.Compose([power, T.Normalize(1, 2)]), power)
    )
    for found, x in zip(ours["audio"], plain["audio"], strict=True):
        assert_near(found, (x - 1) / 2)


def recipe():
    return T.Compose(
        [
            T.ResampleAudio(new_freq=6000), T.ToMono(), T.Cache(), T.RandomCropAudio(350), T.Preemphasis(),
            T.MelSpectrogram(6000, 64, n_mels=10), T.AmplitudeToDB(top_db=60), T.PadOrTrim(12), T.FrequencyMasking(4),
            T.TimeMasking(5, p=0.5), T.Normalize([-20], [15]),
        ]
    )  # fmt: skip


def test_a_loader_shards_pickles_and_resumes(root):
    def loader(**keywords):
        return ak.Loader(ak.data.folder(root / "clips"), recipe(), 1, shuffle=True, device="cpu", **keywords)

    def by_name(batches):
        return {batch["name"][0]: batch["audio"].tobytes() for batch in batches}

    whole, first, later = by_name(loader()), loader(), pickle.loads(pickle.dumps(loader()))
    assert sorted(whole) == NAMES
    assert by_name(loader(rank=0, world_size=2)) | by_name(loader(rank=1, world_size=2)) == whole
    start = next(iter(first))
    later.load_state_dict(first.state_dict())
    assert start["audio"].shape == (1, 10, 12) and list(by_name([start, *later]).items()) == list(whole.items())


@pytest.mark.slow
def test_a_loader_on_any_device_gives_the_cpus_values(root, device):
    (ours,), (expected,) = (
        ak.Loader(ak.data.folder(root / "clips"), recipe(), 6, device=each) for each in (device, "cpu")
    )
    assert_near(on_host(ours["audio"]), expected["audio"])


def test_arrays_are_downmixed_on_the_device(device):
    waves = np.stack([sound(1100, 3, seed).T for seed in range(2)])
    (batch,) = ak.Loader(ak.data.arrays(audio=Audio(waves, sample_rate=8000, mono=True)), None, 2, device=device)
    assert_near(on_host(batch["audio"]), waves.mean(axis=1))


def rocals_steps(x):
    start, length = fn.nonsilent_region(x, window_length=16, cutoff_db=-3)
    x = fn.resample(fn.slice(x, anchor=[start], shape=[length]), resample_rate=fn.uniform([7000, 9000]))
    power = fn.spectrogram(fn.preemphasis_filter(x), nfft=64, window_length=40, window_step=30, window_fn=range(40))
    log_mel = fn.to_decibels(fn.mel_filter_bank(power, nfilter=8, sample_rate=8000), cutoff_db=-50)
    return length, fn.mask_spectrogram(log_mel, axis="time", mask_param=5)


def test_a_pipeline_is_saved_and_resumed(root):
    pipe = pipeline(root / "clips", rocals_steps, size=2, downmix=True, random_shuffle=True)
    next(batches := iter(pipe))
    again = ak.Pipeline.deserialize(pipe.serialize())
    again.restore_checkpoint(pipe.checkpoint())
    for ours, expected in zip(again, batches, strict=True):
        np.testing.assert_array_equal(ours.outputs[1], expected.outputs[1])


def test_the_command_shows_a_saved_pipeline_and_says_that_prep_cannot_run_it(root, tmp_path, capsys):
    (saved := tmp_path / "audio.pb").write_bytes(pipeline(root / "clips", fn.preemphasis_filter, size=1).serialize())
    assert main(["show", str(saved)]) == 0 and "= preemphasis_filter(#1" in capsys.readouterr().out
    assert main(["prep", str(root / "clips"), str(tmp_path / "out"), "--pipeline", str(saved)]) == 2
    assert "decoders.audio" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["fn", "folder"])
def test_the_first_stored_pipelines_open_for_ever(root, name):
    pipe = ak.Pipeline.deserialize((FIXTURES / f"{name}.pb").read_bytes(), file_root=root / "clips")
    assert_near(next(iter(pipe)).outputs[-1], np.load(FIXTURES / f"{name}.npy"), 1e-4)


def test_the_first_stored_pipeline_of_arrays_opens_for_ever():
    waves = {"audio": np.arange(12, dtype=np.int16).reshape(2, 2, 3)}
    pipe = ak.Pipeline.deserialize((FIXTURES / "arrays.pb").read_bytes(), callables={"arrays": waves})
    assert_near(next(iter(pipe)).outputs[0], waves["audio"].mean(axis=1) / 2**15)


def test_the_first_stored_transform_opens_for_ever():
    assert T.load(FIXTURES / "transform.pb") == T.Compose([recipe(), T.Spectrogram(8, window_fn=np.hamming)])


@pytest.mark.slow
def test_rocals_iterator_gives_outputs_labels_and_true_sides(root):
    torch = pytest.importorskip("torch")
    from arraykit.plugin.pytorch import ROCALAudioIterator

    iterator = ROCALAudioIterator(pipeline(root / "clips", size=6), auto_reset=True)
    for _ in range(2):
        (((audio,), labels, sides),) = iterator
        assert (labels.tolist(), sides.tolist()) == (LABELS, [list(x.shape) for x in SIGNALS])
        np.testing.assert_array_equal(audio[2, : sides[2, 0], : sides[2, 1]], SIGNALS[2])
    pipe = pipeline(root / "clips", rocals_steps, size=2, downmix=True)
    (((length, log_mel), _, sides),) = ROCALAudioIterator(pipe, types.FLOAT16, size=2)
    assert (length.dtype, log_mel.dtype, sides.dtype) == (torch.int32, torch.float16, torch.int32)
    expected = decoded(root / "clips", lambda x: rocals_steps(x)[1], size=2, downmix=True)
    assert sides.tolist() == [list(each.shape) for each in expected]
