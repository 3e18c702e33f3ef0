"""Which axis of an array holds its channels."""

from collections.abc import Sequence

from arraykit.kernels.pixels import MAX_CHANNELS


def channel_axis(shape: Sequence[int], input_layout: str | None) -> int | None:
    """Return the axis of the channels, or None for a single channel with no axis, as in a plane or a volume."""
    if len(shape) < 3 or (input_layout is None and shape[-1] > MAX_CHANNELS):
        return None
    return 0 if input_layout == "CHW" else len(shape) - 1
