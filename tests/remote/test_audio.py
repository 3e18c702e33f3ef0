"""Sound files on a server that wants a key, fetched whole or a window at a time."""

import numpy as np
import pytest

import arraykit as ak
from arraykit import transforms as T
from tests.audio.sounds import encoded, sound, write
from tests.remote.test_secrets import WAYS, admits


@pytest.mark.parametrize("most_fetched", [0, 1 << 20])
@pytest.mark.parametrize("way", WAYS)
def test_sounds_are_read_with_the_readers_keys(web, monkeypatch, way, most_fetched):
    monkeypatch.setattr("arraykit.data.audio._MOST_FETCHED_BYTES", most_fetched)
    signals = {name: sound(9000, seed=len(name)) for name in ("0.wav", "1.flac")}
    write(web.root, {name: encoded(x, format=name[2:]) for name, x in signals.items()})
    web.admits = admits
    url, options = WAYS[way][0](f"{web.url}/%s"), WAYS[way][1]
    data = ak.data.table({"url": [url % name for name in signals]}, audio=ak.data.Audio("url"), storage_options=options)
    (batch,) = ak.Loader(data, T.PadOrTrim(500), 2, device="cpu")
    np.testing.assert_array_equal(batch["audio"], [x[:500].T for x in signals.values()])
