import ast
import gc
import itertools
import os

import numpy as np
import pytest

from arraykit.cache import NPYCache, NPZCache
from arraykit.files import replacing
from arraykit.variables import VarStore


def test_a_file_is_replaced_whole_and_stays_private(tmp_path):
    (path := tmp_path / "secret").write_text("old")
    path.chmod(0o600)
    with pytest.raises(KeyError), replacing(path) as file:
        file.write(b"half")
        raise KeyError
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]
    with replacing(path) as file:
        file.write(b"new")
    assert path.read_text() == "new" and path.stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("name", ["absent/out", "plain/out", "folder"])
def test_an_error_names_the_file(tmp_path, name):
    (tmp_path / "plain").touch()
    (tmp_path / "folder").mkdir()
    with pytest.raises(OSError, match=f"{name}'$"), replacing(tmp_path / name):
        pass


def test_an_error_that_is_not_the_systems_keeps_its_text(tmp_path):
    with pytest.raises(OSError, match=r"^cannot write mode F$"), replacing(tmp_path / "out"):
        raise OSError("cannot write mode F")


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        with replacing(path) as file:
            file.write(b"new")
        assert path.is_fifo() and reader.read() == b"new"


@pytest.mark.parametrize("kind", [NPYCache, NPZCache, VarStore])
def test_npy_headers_are_parsed_while_other_code_builds_a_syntax_tree(tmp_path, kind):
    """Other threads get in when garbage is collected. Here each collection in turn does what they would."""
    np.savez(tmp_path / "w.npz", w=np.array(7))
    if kind is not VarStore:
        (cache := kind(tmp_path)).put("w", np.array(7))

    def interrupt(phase, _):
        if phase == "start" and next(collections) == chosen:
            ast.parse("0")

    before, collections, chosen = gc.get_threshold(), itertools.count(), -1
    gc.set_threshold(1, 10**6)
    gc.callbacks.append(interrupt)
    try:
        for chosen in itertools.count():
            collections = itertools.count()
            value = VarStore.from_file(tmp_path / "w.npz", "cpu")["w"].array if kind is VarStore else cache.load("w")
            assert value == 7
            if next(collections) <= chosen:
                break
    finally:
        gc.callbacks.remove(interrupt)
        gc.set_threshold(*before)
