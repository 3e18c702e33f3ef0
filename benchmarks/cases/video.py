"""Random clips of 16 frames, resized to 224 by 224, from videos like those of Kinetics, on the CPU.

The videos are 10 seconds of H.264 at 340 by 256, with x264's default settings. Each peer is a torch ``DataLoader``
whose workers seek to the key frame before a clip, decode on one thread, and convert and resize only the clip's frames.
They know each video's length beforehand. We index each file at its first use, so our first epoch is timed apart.
"""

import itertools
import shutil
import tempfile
import time
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import arraykit as ak
from arraykit import transforms as T
from benchmarks import loaders
from benchmarks.harness import THREADS, Options, Result, Unavailable, require

_LENGTH, _SIDE, _RATE, _BATCH = 16, 224, 30, 4
_PHOTOS = "astronaut.png", "coffee.png", "chelsea.png", "rocket.jpg"


def write_video(path: Path, photo: str, count: int, width: int, height: int) -> None:
    """A camera that pans and zooms over a photo, with a second picture moving across it, and a sensor's noise."""
    import av

    whole, rng = Image.open(str(resources.files("skimage") / "data" / photo)).convert("RGB"), np.random.default_rng(0)
    inset = whole.resize((width // 3, height // 3))
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", _RATE)
        stream.width, stream.height = width, height
        for at in range(count):
            share, across, down = (
                0.7 + 0.1 * np.sin(at / 50),
                0.1 + 0.09 * np.sin(at / 23),
                0.1 + 0.09 * np.cos(at / 31),
            )
            box = np.array([across, down, across + share, down + share]) * (whole.size * 2)
            image = whole.resize((width, height), Image.Resampling.BILINEAR, tuple(box))
            image.paste(inset, (int(width * (1 + np.sin(at / 17)) / 3), int(height * (1 + np.cos(at / 29)) / 3)))
            pixels = (np.asarray(image) + rng.integers(-4, 5, (height, width, 1))).clip(0, 255).astype(np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())


class Peer:
    """A data set of clips. ``first`` fixes where they start."""

    def __init__(self, root: Path, frames: int, stride: int, first: int | None = None) -> None:
        self.paths, self._frames, self.stride, self._first = sorted(map(str, root.iterdir())), frames, stride, first

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Any:
        span = (_LENGTH - 1) * self.stride + 1
        first = np.random.default_rng().integers(self._frames - span + 1) if self._first is None else self._first
        return self.clip(self.paths[index], int(first), int(first) + span)

    def clip(self, path: str, first: int, stop: int) -> Any:
        raise NotImplementedError


class PyAv(Peer):
    _reformatter: Any = None

    def clip(self, path: str, first: int, stop: int) -> Any:
        import av

        self._reformatter = self._reformatter or av.video.reformatter.VideoReformatter()
        clip = np.empty((_LENGTH, _SIDE, _SIDE, 3), np.uint8)
        with av.open(path) as container:
            stream = container.streams.video[0]
            stream.codec_context.thread_count, ticks = 1, round(1 / (stream.time_base * _RATE))
            container.seek(first * ticks, stream=stream)
            for frame in container.decode(stream):
                place, rest = divmod(frame.pts // ticks - first, self.stride)
                if place >= 0 and not rest:
                    clip[place] = self._reformatter.reformat(frame, _SIDE, _SIDE, "rgb24", threads=1).to_ndarray()
                    if place == _LENGTH - 1:
                        break
        return clip


class TorchCodec(Peer):
    def clip(self, path: str, first: int, stop: int) -> Any:
        from torch.nn.functional import interpolate
        from torchcodec.decoders import VideoDecoder

        frames = VideoDecoder(path, seek_mode="approximate").get_frames_in_range(first, stop, self.stride).data
        # On channels that lie last, this is faster than the decoder's own Resize.
        return interpolate(frames, (_SIDE, _SIDE), mode="bilinear", antialias=True).permute(0, 2, 3, 1)


def _has_torchcodec(path: Path) -> bool:
    try:
        TorchCodec(path, _LENGTH, 1)[0]
    except (ImportError, OSError, RuntimeError):
        return False
    return True


def loader(root: Path, stride: int, first: int | None = None) -> ak.Loader:
    data = ak.data.folder(ak.data.Video(root, _LENGTH, stride, start=first))
    return ak.Loader(data, T.Resize((_SIDE, _SIDE)), _BATCH, shuffle=first is None, device="cpu", num_threads=THREADS)


def _check(root: Path, frames: int, stride: int, peers: dict[str, type[Peer]]) -> None:
    """Each frame is nearer to the peers' frame at its place than to any other, and close to that."""
    ours = next(iter(loader(root, stride, first=3)))["video"][0].transpose(0, 2, 3, 1)[:, ::4, ::4].astype(int)
    for name, kind in peers.items():
        theirs = np.asarray(kind(root, frames, stride, first=3)[0])[:, ::4, ::4]
        distances = abs(ours[:, None] - theirs).mean(axis=(2, 3, 4))
        assert (distances.argmin(axis=1) == np.arange(_LENGTH)).all() and distances.diagonal().max() < 4, name


def _first_epoch_rate(root: Path, stride: int) -> float:
    """Of copies of the files, for which there are no indexes yet."""
    with tempfile.TemporaryDirectory() as folder:
        epoch = loader(shutil.copytree(root, Path(folder, "copies")), stride)
        start = time.perf_counter()
        return sum(len(batch["name"]) for batch in epoch) / (time.perf_counter() - start)


def _race(options: Options, root: Path, frames: int, stride: int, peers: dict[str, type[Peer]]) -> Iterator[Result]:
    contenders = {name: loaders.torch_endless(kind(root, frames, stride), _BATCH) for name, kind in peers.items()}
    for batches in contenders.values():  # they fork before we have threads
        assert next(batches).shape == (_BATCH, _LENGTH, _SIDE, _SIDE, 3)
    _check(root, frames, stride, peers)
    ours = itertools.chain.from_iterable(itertools.repeat(loader(root, stride)))
    for _ in range(len(list(root.iterdir())) // _BATCH):
        next(ours)
    turns = {"rounds": 1, "batches": 1} if options.quick else {"rounds": 5, "batches": 32}
    rates = loaders.rates(contenders | {"ours": ours}, **turns, size=_BATCH)
    for batches in contenders.values():
        batches.close()
    del ours
    job, best = f"random clips of {_LENGTH} frames, stride {stride}", max(peers, key=rates.__getitem__)
    detail = ", ".join(f"{name} {rate:.0f}" for name, rate in rates.items()) + " clips/s"
    yield Result(job, f"speed over {best}", rates["ours"] / rates[best], at_least=1.5, detail=detail)
    yield Result(f"{job}, first epoch", f"speed over {best}", _first_epoch_rate(root, stride) / rates[best])


def run(options: Options) -> Iterator[Result | Unavailable]:
    require("av", "skimage", "torch")
    frames, width, height, count = (40, 96, 64, 4) if options.quick else (300, 340, 256, 64)
    with tempfile.TemporaryDirectory() as folder:
        root, photos = Path(folder), _PHOTOS[: options.pick(4, quick=1)]
        for index in range(count):
            if index < len(photos):
                write_video(root / f"{index:02}.mp4", photos[index], frames, width, height)
            else:
                shutil.copy(root / f"{index % len(photos):02}.mp4", root / f"{index:02}.mp4")
        peers: dict[str, type[Peer]] = {"PyAV": PyAv}
        if not options.quick:
            if _has_torchcodec(root):
                peers["torchcodec"] = TorchCodec
            else:
                yield Unavailable("needs torchcodec, and FFmpeg's shared libraries for it")
        for stride in options.pick((1, 4), quick=(2,)):
            yield from _race(options, root, frames, stride, peers)
