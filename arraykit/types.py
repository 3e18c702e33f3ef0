"""rocAL's constants, with rocAL's numbers. Each member of an enum is also a name here, as in ``types.NCHW``."""

from enum import IntEnum


class Status(IntEnum):
    """The result of ``Pipeline.rocal_run``."""

    OK = 0
    CONTEXT_INVALID = 1
    RUNTIME_ERROR = 2
    UPDATE_PARAMETER_FAILED = 3
    INVALID_PARAMETER_TYPE = 4


class Mode(IntEnum):
    """rocAL's names for the two kinds of device."""

    GPU = 0
    CPU = 1


class MemoryType(IntEnum):
    """Where an array is: in ordinary host memory, on the GPU, or in page-locked host memory."""

    HOST_MEMORY = 0
    DEVICE_MEMORY = 1
    PINNED_MEMORY = 2


class DataType(IntEnum):
    """rocAL's names for dtypes. ``FLOAT`` is float32."""

    FLOAT = 0
    FLOAT16 = 1
    UINT8 = 2
    INT16 = 6


class ColorFormat(IntEnum):
    """The channels that a decoder gives. ``RGB_PLANAR`` is RGB with the channels first."""

    RGB = 0
    BGR = 1
    GRAY = 2
    RGB_PLANAR = 3


class Layout(IntEnum):
    """The order of a batch's axes.

    N is the samples, C the channels, and D, H and W are depth, height and width. F is the frames of a clip, or beside
    T, which is time, the frequencies of a spectrogram. ``NONE`` gives the axes no meaning.
    """

    NHWC = 0
    NCHW = 1
    NFHWC = 2
    NFCHW = 3
    NHW = 4
    NFT = 5
    NTF = 6
    NDHWC = 7
    NCDHW = 8
    NONE = 9


class DecodeSizePolicy(IntEnum):
    """How a decoder uses ``max_decoded_width`` and ``max_decoded_height``."""

    MAX_SIZE = 0
    USER_GIVEN_SIZE = 1
    MOST_FREQUENT_SIZE = 2
    USER_GIVEN_SIZE_ORIG = 3
    MAX_SIZE_ORIG = 4


class DecoderType(IntEnum):
    """rocAL's choice of a decoding library. Here a file's content picks the decoder."""

    DECODER_TJPEG = 0
    DECODER_OPENCV = 1
    DECODER_VIDEO_FFMPEG_SW = 2
    DECODER_AUDIO_GENERIC = 3
    DECODER_VIDEO_ROCDECODE = 4
    DECODER_ROCJPEG = 5


class DecodeDevice(IntEnum):
    """rocAL's choice between decoding video in hardware and in software."""

    HARDWARE_DECODE = 0
    SOFTWARE_DECODE = 1


class ScalingMode(IntEnum):
    """How ``resize`` treats the aspect ratio."""

    SCALING_MODE_DEFAULT = 0
    SCALING_MODE_STRETCH = 1
    SCALING_MODE_NOT_SMALLER = 2
    SCALING_MODE_NOT_LARGER = 3
    SCALING_MODE_MIN_MAX = 4


class Interpolation(IntEnum):
    """The filter with which an image is resampled."""

    NEAREST_NEIGHBOR_INTERPOLATION = 0
    LINEAR_INTERPOLATION = 1
    CUBIC_INTERPOLATION = 2
    LANCZOS_INTERPOLATION = 3
    GAUSSIAN_INTERPOLATION = 4
    TRIANGULAR_INTERPOLATION = 5


class LastBatchPolicy(IntEnum):
    """What becomes of an epoch's short last batch: it is filled with repeats, left out, or delivered short."""

    LAST_BATCH_FILL = 0
    LAST_BATCH_DROP = 1
    LAST_BATCH_PARTIAL = 2


class MissingComponents(IntEnum):
    """What a WebDataset reader does with a sample that lacks one of the files that were asked for."""

    MISSING_COMPONENT_ERROR = 0
    MISSING_COMPONENT_SKIP = 1
    MISSING_COMPONENT_EMPTY = 2


class ExternalSourceMode(IntEnum):
    """What an external source gives: paths, the bytes of encoded files, or decoded arrays."""

    EXTSOURCE_FNAME = 0
    EXTSOURCE_RAW_COMPRESSED = 1
    EXTSOURCE_RAW_UNCOMPRESSED = 2


class Border(IntEnum):
    """rocAL's names for what lies outside an array: zeros, the nearest value, or a reflection."""

    ZERO = 0
    CLAMP = 1
    REFLECT = 2


class OutOfBounds(IntEnum):
    """What a window that passes an array's edge does: it is padded, is cut to fit, or raises an error."""

    PAD = 0
    TRIMTOSHAPE = 1
    ERROR = 2


class MelScale(IntEnum):
    """The formula that turns frequencies into mels."""

    MELSCALE_SLANEY = 0
    MELSCALE_HTK = 1


class ImageBorder(IntEnum):
    REPLICATE = 0


class BitwiseOp(IntEnum):
    BITWISE_AND = 0
    BITWISE_OR = 1
    BITWISE_XOR = 2
    BITWISE_NOT = 3


OK, CONTEXT_INVALID, RUNTIME_ERROR, UPDATE_PARAMETER_FAILED, INVALID_PARAMETER_TYPE = Status
GPU, CPU = Mode
HOST_MEMORY, DEVICE_MEMORY, PINNED_MEMORY = MemoryType
FLOAT, FLOAT16, UINT8, INT16 = DataType
RGB, BGR, GRAY, RGB_PLANAR = ColorFormat
NHWC, NCHW, NFHWC, NFCHW, NHW, NFT, NTF, NDHWC, NCDHW, NONE = Layout
MAX_SIZE, USER_GIVEN_SIZE, MOST_FREQUENT_SIZE, USER_GIVEN_SIZE_ORIG, MAX_SIZE_ORIG = DecodeSizePolicy
(
    DECODER_TJPEG, DECODER_OPENCV, DECODER_VIDEO_FFMPEG_SW,
    DECODER_AUDIO_GENERIC, DECODER_VIDEO_ROCDECODE, DECODER_ROCJPEG,
) = DecoderType  # fmt: skip
HARDWARE_DECODE, SOFTWARE_DECODE = DecodeDevice
(
    SCALING_MODE_DEFAULT, SCALING_MODE_STRETCH, SCALING_MODE_NOT_SMALLER,
    SCALING_MODE_NOT_LARGER, SCALING_MODE_MIN_MAX,
) = ScalingMode  # fmt: skip
(
    NEAREST_NEIGHBOR_INTERPOLATION, LINEAR_INTERPOLATION, CUBIC_INTERPOLATION,
    LANCZOS_INTERPOLATION, GAUSSIAN_INTERPOLATION, TRIANGULAR_INTERPOLATION,
) = Interpolation  # fmt: skip
LAST_BATCH_FILL, LAST_BATCH_DROP, LAST_BATCH_PARTIAL = LastBatchPolicy
MISSING_COMPONENT_ERROR, MISSING_COMPONENT_SKIP, MISSING_COMPONENT_EMPTY = MissingComponents
EXTSOURCE_FNAME, EXTSOURCE_RAW_COMPRESSED, EXTSOURCE_RAW_UNCOMPRESSED = ExternalSourceMode
ZERO, CLAMP, REFLECT = Border
PAD, TRIMTOSHAPE, ERROR = OutOfBounds
MELSCALE_SLANEY, MELSCALE_HTK = MelScale
(REPLICATE,) = ImageBorder
BITWISE_AND, BITWISE_OR, BITWISE_XOR, BITWISE_NOT = BitwiseOp


def data_type_function(dtype: IntEnum) -> str:
    """Returns the name of one of these constants, such as ``"FLOAT"`` for ``FLOAT``."""
    if not isinstance(dtype, IntEnum):
        raise RuntimeError(f"data_type_function: dtype must be a constant of arraykit.types, got {dtype!r}")
    return dtype.name
