"""``fn.cache`` when room runs out, and when its files change under it."""

import errno
import itertools
import os
import shutil

import numpy as np
import pytest
from PIL import Image

from arraykit import Pipeline, fn, types
from arraykit.cache import allowances, system_limits
from arraykit.cache.disk import entry_file
from arraykit.columns import PATH
from arraykit.files.spans import WholeFiles
from arraykit.formats import image_files
from arraykit.pipeline.graph.nodes import Graph, Settings
from arraykit.pipeline.host import caching
from arraykit.pipeline.saving import serialization
from tests.pipelines import assert_same_batches, photo, pipeline, take


def cropped(root, **options):
    def graph():
        x = fn.resize(fn.decoders.image(fn.readers.file(root)[0]), resize_width=32, resize_height=32)
        return fn.cache(x, **options)

    return pipeline("cpu", graph, 5, exec_async=False)


def test_the_default_bound_follows_the_memory(photos, monkeypatch, caplog, opened):
    monkeypatch.setattr(allowances, "_in_memory", type(allowances._in_memory)())
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    memory = system_limits.Memory(2 * 2 * 4 * 4096, 1 << 30)  # four samples for each rank
    monkeypatch.setattr(system_limits, "memory", lambda: memory)
    batches = take(cropped(photos), 4)
    assert len(opened) == 10 + 6 and caplog.text.count("fn.cache in memory is full") == 1
    assert_same_batches(batches[:2], batches[2:])


@pytest.mark.parametrize("max_bytes", [None, "1GiB"])
@pytest.mark.parametrize("problem", [errno.ENOSPC, errno.EDQUOT])
def test_a_full_disk_only_stops_the_growth(photos, tmp_path, monkeypatch, caplog, problem, max_bytes):
    def write_three(path, pieces):
        write(path, pieces)
        if next(written) >= 3:
            raise OSError(problem, os.strerror(problem))

    write, written = entry_file.write, itertools.count()
    monkeypatch.setattr(entry_file, "write", write_three)
    pipe = cropped(photos, directory=tmp_path, max_bytes=max_bytes)
    assert_same_batches(take(pipe, 4), take(cropped(photos, max_bytes=0), 4))
    assert len([name for name in os.listdir(tmp_path) if "ledger" not in name]) == 3
    assert caplog.text.count(os.strerror(problem)) == 1


def test_a_disk_with_no_room_for_the_folder(photos, tmp_path, monkeypatch):
    def makedirs(path, **options):
        if "absent" in str(path):
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(path, **options)

    real = os.makedirs
    monkeypatch.setattr(os, "makedirs", makedirs)
    assert len(list(cropped(photos, directory=tmp_path / "absent"))) == 2


def test_a_sample_whose_file_changes_while_it_is_read_is_not_kept(photos, tmp_path, monkeypatch):
    """The link is back at its first file afterwards, so that the first key is valid again."""
    root, other = shutil.copytree(photos, tmp_path / "photos"), tmp_path / "other.jpg"
    link, first = root / "a" / "00.jpg", tmp_path / "first.jpg"
    link.rename(first)
    photo(40, 40).rotate(180).save(other)

    def point_at(target):
        link.unlink(missing_ok=True)
        link.symlink_to(target)

    def open_the_other(files, table):
        if str(link) in table[PATH]:
            point_at(other)
        return read(files, table)

    point_at(first)
    read = WholeFiles.read
    with monkeypatch.context() as patch:
        patch.setattr(WholeFiles, "read", open_the_other)
        list(cropped(root, directory=tmp_path / "cache"))
    point_at(first)
    assert_same_batches(take(cropped(root, directory=tmp_path / "cache"), 2), take(cropped(root, max_bytes=0), 2))


def test_what_a_lenient_decoder_stored_is_used_only_where_it_is_right(tmp_path, monkeypatch):
    def whole():
        graph = lambda: fn.cache(fn.decoders.image(fn.readers.file(root)[0]), directory=tmp_path / "cache")  # noqa: E731
        return pipeline("cpu", graph, 1, exec_async=False, on_error="skip")

    (root := tmp_path / "images").mkdir()
    photo(16, 16).save(root / "a.jpg"), photo(16, 16).save(root / "b.png")
    Image.fromarray(np.arange(4096, dtype="u2").reshape(64, 64)).save(root / "deep.png")
    with monkeypatch.context() as patch:
        patch.setattr(fn.decoders, "refused", lambda *_: ())
        patch.setattr(caching, "digests_of", lambda steps, real=caching.digests_of: (real(steps)[1],) * 2)
        assert len(list(pipe := whole())) == 3 and not pipe.skipped
    before = sorted(os.listdir(tmp_path / "cache"))
    list(pipe := whole())
    assert list(pipe.skipped) == ["deep.png"] and sorted(os.listdir(tmp_path / "cache")) == before


@pytest.mark.slow
@pytest.mark.parametrize("then", [lambda x: x, lambda x: fn.resize(x, resize_width=4, resize_height=4)])
def test_a_crop_that_shrank_is_not_served_to_one_that_must_fit(tmp_path, then):
    def cached(**policy):
        def graph():
            x = fn.center_crop(fn.readers.numpy(root), crop=(8, 8), **policy)
            return fn.cache(then(x), directory=tmp_path / "cache")

        return pipeline("cpu", graph, 1, exec_async=False, on_error="skip")

    (root := tmp_path / "arrays").mkdir()
    np.save(root / "a.npy", np.full((4, 9), 0.5)), np.save(root / "b.npy", np.full((9, 9), 0.5))
    assert len(list(pipe := cached(out_of_bounds_policy=types.TRIMTOSHAPE))) == 2 and not pipe.skipped
    before = len(os.listdir(tmp_path / "cache"))
    first, *_ = list(strict := cached())
    assert list(strict.skipped) == ["a.npy"]
    assert len(os.listdir(tmp_path / "cache")) == before + (first.outputs[0].shape[1] == 4)  # b's is used if it can be


def test_a_misread_file_is_decoded_again_for_a_lenient_graph_too(tmp_path, monkeypatch):
    def whole():
        graph = lambda: fn.cache(fn.decoders.image(fn.readers.file(root)[0]), directory=tmp_path / "cache")  # noqa: E731
        stored = pipeline("cpu", graph, 1).get_handle()
        nodes = [
            node._replace(declaration=node.declaration.replaced(refuses=(), jpeg_xmp=False))
            if node.declaration.name == "decoders.image"
            else node
            for node in stored.nodes
        ]
        data = serialization.write(Graph(tuple(nodes), stored.outputs), Settings(batch_size=1, rocal_cpu=True), None)
        return next(iter(Pipeline.deserialize(data, exec_async=False))).outputs[0][0]

    (root := tmp_path / "images").mkdir()
    photo(16, 16).save(root / "a.tif")
    with monkeypatch.context() as patch:
        patch.setattr(caching, "digests_of", lambda steps, real=caching.digests_of: (real(steps)[1],) * 2)
        patch.setattr(image_files, "decode", lambda *_: np.zeros((16, 16, 3), "u1"))
        assert not whole().any()
    np.testing.assert_array_equal(whole(), photo(16, 16))
