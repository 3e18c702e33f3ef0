"""Clips from a server."""

import pytest

import arraykit as ak
from arraykit.errors import StorageError
from tests.arrays import assert_same_bytes
from tests.video.files import decoded, write


def test_a_clip_of_an_indexed_video_costs_only_its_packets(web):
    path = write(web.root / "a.mp4", 120, "ffv1", {"g": "1"}, size=(96, 96))
    data = ak.data.table({"path": [f"{web.url}/a.mp4"]}, video=ak.data.Video("path", 3, start=100))
    web.sent.clear()
    assert_same_bytes(data[0]["video"], decoded(path)[100:103].transpose(0, 3, 1, 2))
    assert sum(web.sent) < path.stat().st_size / 4


def test_a_failing_server_is_not_blamed_on_the_file(web):
    write(web.root / "a.mkv", 120, "ffv1", size=(128, 128))
    web.trouble = lambda path: "500" if len(web.requests) > 3 else None
    with pytest.raises(StorageError):
        ak.data.table({"path": [f"{web.url}/a.mkv"]}, video=ak.data.Video("path", 3))[0]
