"""What the image kernels share: the table of samples, and a tile of source rows in shared memory."""

from numba import cuda, float32

from arraykit.kernels.cuda.access import PIECE, copy_byte, copy_piece, load_longs, load_words, loader
from arraykit.kernels.cuda.compile import inline
from arraykit.kernels.elements import FLOAT32
from arraykit.kernels.pixels import SAMPLE
from arraykit.kernels.steps import STEP

BLOCK_X, BLOCK_Y = 64, 4

SLACK = 3 * PIECE

_WARPS = BLOCK_X * BLOCK_Y // 32
_SAMPLE_BYTES, _STEP_BYTES = SAMPLE.itemsize, STEP.itemsize


_load_floats = loader(FLOAT32, 4)


@inline
def read_geometry(samples: int) -> tuple[tuple[int, ...], ...]:
    """Loads the offsets, sizes, window and flips of this block's sample, which are the first four pieces of its row."""
    row = samples + cuda.blockIdx.x * _SAMPLE_BYTES
    return load_longs(row, 0), load_words(row, 16), load_words(row, 32), load_words(row, 48)


@inline
def read_adjustment(samples: int) -> tuple[tuple[float, ...], ...]:
    """Loads the centres, gains, offset and ceiling of this block's sample, from the last three pieces of its row."""
    row = samples + cuda.blockIdx.x * _SAMPLE_BYTES
    return _load_floats(row, 64), _load_floats(row, 80), _load_floats(row, 96)


@inline
def steps_of(steps: int, count: int) -> int:
    """Returns the address of the steps of this block's sample."""
    return steps + cuda.blockIdx.x * count * _STEP_BYTES


@inline
def clamp(value: float, ceiling: float) -> float:
    return min(value, ceiling) if value > 0 else float32(0)


@inline
def shared_pitch(nbytes: int, pitch: int) -> int:
    """Returns the distance between rows of ``nbytes`` in shared memory, which is at most ``SLACK`` more than that.

    It equals the source's ``pitch`` modulo a piece, so each row has the same alignment as in the source.
    """
    return ((nbytes + 2 * PIECE - 2) & -PIECE) + (pitch & (PIECE - 1))


@inline
def stage(shared: object, at: int, at_pitch: int, corner: int, pitch: int, rows: int, nbytes: int, end: int) -> None:
    """Copies ``nbytes`` of each row to ``shared`` in aligned pieces, a warp to a row. Reads nothing from ``end`` on.

    ``at``, where the first byte goes, must equal ``corner`` modulo a piece.
    """
    warp = cuda.threadIdx.y * (BLOCK_X // 32) + (cuda.threadIdx.x >> 5)
    lane = (cuda.threadIdx.x & 31) * PIECE
    row, shift, stop = corner + warp * pitch, at - corner + warp * (at_pitch - pitch), at + rows * at_pitch
    while row + shift < stop:
        piece = (row & -PIECE) + lane
        while piece < row + nbytes:
            if piece <= end - PIECE:
                copy_piece(shared, piece + shift, piece, 0)
            else:
                byte = piece
                while byte < end:
                    copy_byte(shared, byte + shift, byte, 0)
                    byte += 1
            piece += 32 * PIECE
        row += _WARPS * pitch
        shift += _WARPS * (at_pitch - pitch)
