"""Pipelines of boxes, and the check of boxes against the pixels of ``painted`` images."""

import numpy as np

from arraykit import fn
from tests.pipelines import pipeline, samples


def detection(paths, then=lambda x: x, device="cpu", decode=fn.decoders.image, reader=(), **settings):
    def graph():
        return then(decode(fn.readers.coco(**paths, **dict(reader))[0]))

    return pipeline(device, graph, **{"batch_size": 12} | settings)


def extent(mask):
    rows, columns = np.nonzero(mask)
    return np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1])


def assert_on_their_pixels(batch, slack=1.0, tight=True, complete=True):
    """Unless they are ``tight``, boxes need only hold their objects. Unless ``complete``, an object may have none."""
    assert sum(map(len, batch.boxes)) >= len(batch)
    for slot, (_, image) in enumerate(samples([batch])):
        lit = np.moveaxis(image, -1 if image.shape[-1] == 3 else 0, 0) > 127
        labels, (height, width) = batch.box_labels[slot].tolist(), lit.shape[1:]
        assert labels == sorted(labels) and (not complete or {c + 1 for c in range(3) if lit[c].sum() > 9} <= {*labels})
        assert batch.masks[slot].shape == (len(labels), height, width)
        for label, box, mask, polygons in zip(
            labels, batch.boxes[slot], batch.masks[slot], batch.polygons[slot], strict=True
        ):
            own = lit[label - 1]
            assert (box[:2] >= 0).all() and (box[:2] < box[2:]).all() and (box[2:] <= [width, height]).all()
            assert (own != mask).sum() <= slack * (box[2:] - box[:2]).sum() + 2
            if own.sum() > 9:
                ((x, y),) = (polygon.T for polygon in polygons)
                area = abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2
                assert abs(area - own.sum()) <= slack * (box[2:] - box[:2]).sum() + 2
                assert (abs(extent(own) - [x.min(), y.min(), x.max(), y.max()]) <= slack * (1 if tight else 4)).all()
                margins = (extent(own) - box) * [1, 1, -1, -1]
                assert (margins >= -slack).all() and (not tight or (margins <= slack).all())
