"""Stored pipelines of Caffe's, Caffe2's, MXNet's and raw records give the batches that they gave.

Each graph of ``fixtures/records-v1`` has a pipeline file, a checkpoint from inside its second epoch, and the batches of
its first epoch followed by those after the checkpoint. Never rewrite them.
"""

from pathlib import Path

import numpy as np
import pytest

import arraykit as ak
from tests.stored_graphs import flattened


@pytest.mark.parametrize("name", ["caffe", "caffe2", "mxnet", "raw"])
def test_a_stored_graph_gives_the_same_batches(name, monkeypatch):
    monkeypatch.chdir(Path(__file__).parents[1] / "fixtures" / "records-v1")
    pipe = ak.Pipeline.deserialize(filename=f"{name}.pb")
    batches = list(pipe)
    pipe.restore_checkpoint(filename=f"{name}.ckpt")
    found = flattened(batches + list(pipe))
    with np.load(f"{name}.npz") as expected:
        for field, values in expected.items():
            np.testing.assert_array_equal(found[field], values, err_msg=field)
