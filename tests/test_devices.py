"""Machines with several GPUs, and drivers that lack something."""

import shutil

import numpy as np
import pytest

from arraykit.device import address_of
from tests.pipelines import write_photos
from tests.processes import run_python

TRAINING = """
import cupy, numpy as np, softgpu, torch
from arraykit import fn, types
from arraykit.plugin.pytorch import ROCALClassificationIterator
from tests.pipelines import FLOAT_NCHW, MEAN, STD, pipeline

def job(device):
    def graph():
        files, _ = fn.readers.file(file_root=ROOT, random_shuffle=True)
        x = fn.resize(fn.decoders.image_random_crop(files), resize_width=SIDE, resize_height=SIDE)
        return fn.crop_mirror_normalize(x, mirror=fn.random.coin_flip(), mean=MEAN, std=STD, **FLOAT_NCHW)
    return pipeline(device, graph, 4, device_id=1, bytes_per_sample=1 << 21)

def prefetched(batches, side):
    '''As timm's and apex's prefetchers: the next batch is prepared on a side stream while this one trains.'''
    ready = None
    for (x,), labels in batches:
        with torch.cuda.stream(side):
            following = x.contiguous(memory_format=torch.channels_last), labels.clone()
        if ready:
            yield ready
        torch.cuda.current_stream().wait_stream(side)
        ready = following
        for tensor in ready:
            tensor.record_stream(torch.cuda.current_stream())
    yield ready

def epoch():
    for x, labels in prefetched(loader, side):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x), labels).backward()
        optimizer.step()
        yield x, labels

torch.cuda.set_device(1)
with softgpu.torch_kernels():
    loader, side = ROCALClassificationIterator(job("cuda"), device="cuda", device_id=1), torch.cuda.Stream()
    layers = torch.nn.AdaptiveAvgPool2d(2), torch.nn.Flatten(), torch.nn.Linear(12, len(loader.loader.classes))
    model = torch.nn.Sequential(*layers).cuda()
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    on_cpu = job("cpu")
    for _ in range(2):
        for (x, labels), expected in zip(list(epoch()), on_cpu, strict=True):
            difference = np.abs(x.cpu().numpy() - expected.outputs[0]) * np.float32(STD)[:, None, None]
            assert difference.max() < 1.001 and (difference > 0).mean() < 0.01
            assert labels.tolist() == expected.labels.tolist()
    sum(1 for _ in epoch())
    with softgpu.measure() as measured:
        waits = WAITS()
        steps = sum(1 for _ in range(2) for _ in epoch())
        assert WAITS() == waits
        loader.loader.close()
counters = measured.counters
made = counters["launches"] / 3  # two decode, and one does the rest
assert abs(made - steps) <= 2 and counters["h2d_copies"] == 2 * made, counters
assert not any(counters[name] for name in ("pageable_bytes", "mallocs", "host_mallocs", "vmm_creates", "vmm_maps"))
assert softgpu.contexts() == [1]
"""


@pytest.mark.parametrize("view", [np.s_[...], np.s_[::-1], np.s_[1:, 2], np.s_[:0], np.s_[1, 1, ...]])
def test_the_address_of_a_host_array(view):
    for array in (np.zeros((3, 4)), np.broadcast_to(np.int8(1), (3, 4)), np.ma.zeros((3, 4))):
        assert address_of(array[view]) == array[view].ctypes.data


@pytest.mark.slow
@pytest.mark.parametrize(
    ("data", "driver"),
    [("made", {}), ("made", {"SOFTGPU_NO_CONTEXT_EVENTS": "1"}), ("real", {})],
    ids=["new driver", "old driver", "real photos"],
)
def test_training_on_the_second_device(request, softgpu, torch_cuda, tmp_path, data, driver):
    if data == "made":
        write_photos(tmp_path, 24)
    else:  # the smallest, since the emulated device takes seconds to decode a large one
        real = (request.getfixturevalue("shared") / "samples" / "photos").glob("*/*.jpg")
        for photo in sorted(real, key=lambda path: path.stat().st_size)[:12]:
            (tmp_path / photo.parent.name).mkdir(exist_ok=True)
            shutil.copy(photo, tmp_path / photo.parent.name)
    program = (
        TRAINING.replace("ROOT", repr(str(tmp_path))).replace("SIDE", "32").replace("WAITS", "softgpu.thread_waits")
    )
    run_python(program, SOFTGPU_DEVICES="2", **driver)


def test_only_the_given_device_is_touched_though_no_thread_selects_it(softgpu, photos, tmp_path):
    run_python(
        f"""
        import atexit, softgpu
        atexit.register(lambda: softgpu.contexts() == [1] or print(softgpu.contexts(), file=sys.stderr))
        import sys, threading, numpy as np, arraykit as ak
        from arraykit import types
        from arraykit.cache import TensorDictCache
        from arraykit.device import on_host
        from arraykit.plugin.generic import ROCALClassificationIterator
        from arraykit.variables import VarStore, WithCpuCopy
        from tests.pipelines import take, training

        def step(name):
            assert 0 not in softgpu.contexts(), name

        for computed_on in ("cpu", "cuda"):
            for memory in types.MemoryType:
                take(training(computed_on, {str(photos)!r}, device_id=1, output_memory_type=memory), 5)
                step((computed_on, memory))
        for device in ("cpu", "gpu"):
            list(ROCALClassificationIterator(training("cpu", {str(photos)!r}), device=device, device_id=1))
        pipe = training("cuda", {str(photos)!r}, device_id=1)
        (x,), _ = next(ROCALClassificationIterator(pipe, device="gpu", device_id=1))
        step("iterators")
        z = ak.densify(ak.sparsify(ak.normalize(x)).to("cpu").to("cuda:1"))
        z.__dlpack__(stream=1), z.__cuda_array_interface__
        step("operators")
        cache = TensorDictCache(device="cuda:1")
        cache.put(0, np.ones(4))
        assert on_host(cache.load(0)).sum() == 4
        cache.clear()
        step("cache")
        store = VarStore("cuda:1")
        store.root().ones("w", [4]).array
        store.half()
        store.save({str(tmp_path / "w")!r})
        actor = threading.Thread(target=WithCpuCopy(store).shallow_clone_module_cpu)
        actor.start(), actor.join()
        step("variables")
        ak.default_pool("cuda:1").free_all_blocks()
        ak.default_pool("pinned").free_all_blocks()
        step("pools")
        """,
        SOFTGPU_DEVICES="2",
    )


@pytest.mark.parametrize("code", ["800", "801"], ids=["not permitted", "not supported"])
def test_a_driver_that_refuses_to_map_memory(softgpu, code):
    run_python(
        """
        import cupy, pytest, softgpu, arraykit as ak
        with softgpu.measure() as measured:
            ak.install()
            assert cupy.ones(1 << 20, "uint8").get().all()
        assert measured.counters["mallocs"] and not measured.counters["vmm_maps"]
        with pytest.raises(ValueError, match="virtual memory management"):
            ak.TensorPool("cuda", backing="pages")
        """,
        SOFTGPU_VMM_ERROR=code,
    )


@pytest.mark.parametrize("how", ["installed", "a rank", "neither"])
def test_a_peer_gets_access_at_its_first_use(softgpu, how):
    """Unless we would not see that use: CuPy's own pool then serves the peer."""
    run_python(
        f"""
        import warnings, cupy, softgpu, arraykit as ak
        from cuda.bindings import driver
        warnings.filterwarnings("ignore", "The device where the array resides")

        def reaching(array):
            places = [driver.CUmemLocation() for _ in range(3)]
            for device, place in enumerate(places):
                place.type, place.id = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE, device
            return [place.id for place in places if driver.cuMemGetAccess(place, array.data.ptr)[1]]

        cupy.cuda.Device(1).use()
        pool = ak.install() if {how == "installed"} else ak.default_pool("cuda")
        x = pool.zeros(8, "uint8")
        cupy.cuda.runtime.deviceSynchronize()
        assert reaching(x) == {[0, 1, 2] if how == "neither" else [1]} and softgpu.contexts() == [1]
        with cupy.cuda.Device(2):
            out = pool.empty(8, "uint8") if {how == "a rank"} else None
            assert cupy.add(x, 1, out=out).get().tolist() == [1] * 8
        assert reaching(x) == reaching(pool.empty(64 << 20, "uint8")) == {[0, 1, 2] if how == "neither" else [1, 2]}
        """,
        SOFTGPU_DEVICES="3",
        WORLD_SIZE="8" if how == "a rank" else "1",
    )
