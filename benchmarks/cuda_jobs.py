"""Jobs on a CUDA device: ours, and the usual expressions in CuPy and in torch."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import arraykit as ak
from arraykit import fn, types
from benchmarks.loaders import MEAN, STD

_rng = np.random.default_rng(0)


class Job(NamedTuple):
    name: str
    ours: Callable[[], Any]
    cupy: Callable[[], Any]
    needed_bytes: int
    """One read of the input and one write of the output."""
    elements: int
    targets: tuple[float, float, int]
    """Traffic, instructions and launches."""
    waits: int = 0
    is_one_call: bool = True
    torch: Callable[[Any], Callable[[], Any]] | None = None
    """Given the module, it gives the call."""

    def checked_torch(self, torch: Any) -> Callable[[], Any]:
        call = self.torch(torch)
        ours, theirs = self.ours(), call()
        ours, theirs = (ak.densify(ours), theirs.to_dense()) if theirs.is_sparse else (ours, theirs)
        np.testing.assert_allclose(
            ours.get().astype("f4"), theirs.cpu().numpy(), atol=1 if ours.dtype == np.uint8 else 3e-3
        )
        return call


def counted(call: Callable[[], Any]) -> tuple[dict[str, int], Any]:
    """A warm call's totals on the emulated device, and the whole measurement. Traffic is bytes."""
    import softgpu

    call()
    with softgpu.measure() as measured:
        call()
    return {
        "traffic": 32 * sum(kernel.load_sectors + kernel.store_sectors for kernel in measured.kernels),
        "instructions": sum(kernel.warp_instructions for kernel in measured.kernels),
        "launches": len(measured.kernels),
    }, measured


def crop(cupy: Any, count: int, dtype: str) -> Job:
    images, mirror = (cupy.asarray(_rng.integers(0, 256, (count, 256, 256, 3), np.uint8)), np.arange(count) % 2 == 1)
    mean, std, flags = (cupy.asarray(MEAN, "f4"), cupy.asarray(STD, "f4"), cupy.asarray(mirror)[:, None, None, None])

    def ours() -> Any:
        return ak.crop_mirror_normalize(images, (224, 224), mirror=mirror, mean=MEAN, std=STD, dtype=dtype)

    def idiom() -> Any:
        window = images[:, 16:240, 16:240]
        return (
            ((cupy.where(flags, window[:, :, ::-1], window) - mean) / std)
            .transpose(0, 3, 1, 2)
            .astype(dtype, order="C")
        )

    def in_torch(torch: Any) -> Callable[[], Any]:
        window = torch.from_dlpack(images)[:, 16:240, 16:240].permute(0, 3, 1, 2)
        chosen, centre, spread = torch.from_dlpack(flags), *(torch.from_dlpack(v)[:, None, None] for v in (mean, std))
        kind = {"dtype": getattr(torch, dtype), "memory_format": torch.contiguous_format}
        return lambda: (torch.where(chosen, window.flip(3), window) - centre).div_(spread).to(**kind).contiguous()

    np.testing.assert_allclose(ours().get(), idiom().get(), atol=3e-3)
    return Job(
        f"crop, mirror, normalize to {dtype}",
        ours,
        idiom,
        ours().size + ours().nbytes,
        ours().size,
        (1.2, 0.4, 1),
        torch=in_torch,
    )


def z_score(cupy: Any, shape: tuple[int, ...], axes: tuple[int, ...]) -> Job:
    x = cupy.asarray(_rng.standard_normal(shape, np.float32))

    def idiom() -> Any:
        return (x - x.mean(axes, keepdims=True)) / x.std(axes, keepdims=True)

    def in_torch(torch: Any) -> Callable[[], Any]:
        """Of the last axes."""
        tensor = torch.from_dlpack(x)
        return lambda: torch.nn.functional.layer_norm(tensor, shape[-len(axes) :], eps=0)

    np.testing.assert_allclose(ak.normalize(x, axes).get(), idiom().get(), atol=1e-4)
    return Job(
        f"z-score {'x'.join(map(str, shape))}",
        lambda: ak.normalize(x, axes),
        idiom,
        2 * x.nbytes,
        x.size,
        (1.65, 0.5, 2),
        torch=in_torch,
    )


def sparse(cupy: Any, side: int) -> Iterator[Job]:
    x = cupy.asarray((_rng.random((side, side), np.float32) + 1) * (_rng.random((side, side)) < 0.1))
    packed, mask = ak.sparsify(x), x != 0
    values, needed = x[mask], x.nbytes + packed.nbytes

    def scatter() -> Any:
        dense = cupy.zeros_like(x)
        dense[mask] = values
        return dense

    assert np.array_equal(ak.densify(packed).get(), scatter().get())
    yield Job(
        "sparsify, 10%",
        lambda: ak.sparsify(x),
        lambda: x[x != 0],
        needed,
        x.size,
        (1.75, 0.55, 3),
        waits=1,
        torch=lambda torch: torch.from_dlpack(x).to_sparse,
    )
    yield Job(
        "densify, 10%",
        lambda: ak.densify(packed),
        scatter,
        needed,
        x.size,
        (1.2, 0.65, 1),
        torch=lambda torch: torch.from_dlpack(x).to_sparse().to_dense,
    )


def _along(cupy: Any, x: Any, axis: int) -> Any:
    """Linearly, to 224."""
    at = ((cupy.arange(224, dtype="f4") + 0.5) * (x.shape[axis] / 224) - 0.5).clip(0, x.shape[axis] - 1)
    low = at.astype("i4").clip(0, x.shape[axis] - 2)
    share = (at - low.astype("f4")).reshape(224, *[1] * (x.ndim - 1 - axis))
    return x.take(low, axis) * (1 - share) + x.take(low + 1, axis) * share


def resize(cupy: Any, count: int) -> Job:
    images = cupy.asarray(_rng.integers(0, 256, (count, 375, 500, 3), np.uint8))

    def ours() -> Any:
        return ak.resize(images, (224, 224), antialias=False)

    def idiom() -> Any:
        return _along(cupy, _along(cupy, images, 1), 2).round().astype(np.uint8)

    def in_torch(torch: Any) -> Callable[[], Any]:
        """On a GPU it interpolates only floats."""
        planes, interpolate = torch.from_dlpack(images).permute(0, 3, 1, 2), torch.nn.functional.interpolate
        return lambda: interpolate(planes.float(), (224, 224), mode="bilinear").round_().byte().permute(0, 2, 3, 1)

    np.testing.assert_allclose(ours().get().astype(int), idiom().get(), atol=1)
    return Job(
        "bilinear resize", ours, idiom, images.nbytes + ours().nbytes, ours().size, (1.25, 2.2, 1), torch=in_torch
    )


def ragged_resize(cupy: Any, count: int, folder: Path) -> Job:
    sides = np.linspace((180, 240), (375, 500), count).astype(int)
    images = [_rng.integers(0, 256, (*shape, 3), np.uint8) for shape in sides]
    for index, image in enumerate(images):
        np.save(folder / f"{index:05}.npy", image)
    with ak.Pipeline(count, exec_pipelined=False) as pipe:
        x = fn.resize(fn.readers.numpy(folder), resize_width=224, resize_height=224, antialias=False)
        pipe.set_outputs(
            fn.crop_mirror_normalize(
                x, mirror=1, mean=MEAN, std=STD, output_layout=types.NCHW, output_dtype=types.FLOAT
            )
        )
    uploaded, mean, std = ([cupy.asarray(image) for image in images], cupy.asarray(MEAN, "f4"), cupy.asarray(STD, "f4"))

    def idiom() -> Any:
        return cupy.stack(
            [((_along(cupy, _along(cupy, x, 0), 1)[:, ::-1] - mean) / std).transpose(2, 0, 1) for x in uploaded]
        )

    def ours() -> Any:
        return next(iter(pipe)).outputs[0]

    np.testing.assert_allclose(ours().get(), idiom().get(), atol=0.01)
    needed = sum(image.nbytes for image in images) + ours().nbytes
    return Job(
        "bilinear resize of unequal images, normalized",
        ours,
        idiom,
        needed,
        ours().size,
        (1.25, 2.2, 1),
        is_one_call=False,
    )
