"""rocAL's audio operators. ``docs/audio.md`` is their guide.

A waveform is (time, channels), as ``fn.decoders.audio`` gives it, or (time,). The operators compute in float32.
"""

from collections.abc import Sequence
from typing import Any, TypedDict, Unpack

from arraykit.fn._nodes import Integer, Number, add
from arraykit.formats.audio.decoder import AudioDecoder
from arraykit.ops.audio import masking, spectrograms, waveforms
from arraykit.ops.core import checks
from arraykit.pipeline.graph.builder import NodeHandle
from arraykit.pipeline.host.silence import NonsilentRegion, NonsilentSlice, RegionPart
from arraykit.types import Border, Layout, MelScale


class AudioKeywords(TypedDict, total=False):
    """The keywords of every audio operator. rocAL has had three names for the dtype of the result."""

    device: str | None
    output_dtype: Any
    output_datatype: Any
    rocal_tensor_output_type: Any
    when: Integer | None


class HintedKeywords(AudioKeywords, total=False):
    """Two more that some of rocAL's operators take. As there, they have no effect."""

    bytes_per_sample_hint: Any
    seed: int


def _without_hints(keywords: HintedKeywords) -> dict[str, Any]:
    return {name: value for name, value in keywords.items() if name not in ("bytes_per_sample_hint", "seed")}


def preemphasis_filter(
    x: NodeHandle, *, border: Border = Border.CLAMP, preemph_coeff: Number = 0.97, **keywords: Unpack[AudioKeywords]
) -> NodeHandle:
    """Boosts the high frequencies of a waveform: ``x[t] - preemph_coeff * x[t - 1]``.

    Args:
        border: What lies before the first value: ``types.ZERO``, the first (``CLAMP``) or the second (``REFLECT``).
        preemph_coeff: A number, or a random parameter.

    Example:
        audio = fn.preemphasis_filter(fn.decoders.audio(files), preemph_coeff=0.95)
    """
    return add(waveforms.PreemphasisFilter, x, border=border, preemph_coeff=preemph_coeff, **keywords)


def resample(
    x: NodeHandle,
    *,
    resample_rate: Number | None = None,
    resample_hint: float = -1,
    quality: float = 50.0,
    antialias: bool = False,
    input_rate: float | None = None,
    **keywords: Unpack[AudioKeywords],
) -> NodeHandle:
    """Resamples a waveform, by a sinc filter in a Hann window. The new length is rounded up.

    Args:
        resample_rate: The new rate in hertz. A random parameter changes each sample's speed.
        resample_hint: The longest result, for which rocAL reserves memory. Here nothing is reserved or cut.
        quality: From 0 to 100, for a filter of 3 to 64 lobes on each side.
        antialias: Whether to remove the frequencies that the new rate cannot hold. In rocAL and DALI they fold over.
        input_rate: The old rate, for arrays. Decoded audio knows its own.

    Example:
        faster = fn.resample(audio, resample_rate=fn.random.uniform(range=[0.85, 1.15]) * 16000)
    """
    checks.real()("resample", "resample_hint", resample_hint)
    node = add(
        waveforms.ResampleWaveform, x, resample_rate=resample_rate, quality=quality, antialias=antialias,
        input_rate=input_rate, **keywords,
    )  # fmt: skip
    return in_the_decoder(node)


def in_the_decoder(node: NodeHandle) -> NodeHandle:
    """Returns a decoder that also does the resampling or downmixing of ``node``, if one can, or else ``node``.

    Such a decoder takes files of any rates, and still reads only the window that later steps use.
    """
    builder = node.builder
    assert node.id is not None
    step, (before,) = builder.declaration(node.id), builder.inputs(node.id)
    assert before.id is not None
    decoder = builder.declaration(before.id)
    if not (isinstance(decoder, AudioDecoder) and (changed := decoder.including(step))):
        return node
    return builder.add(AudioDecoder, *builder.inputs(before.id), **vars(changed))


def spectrogram(
    x: NodeHandle,
    *,
    center_windows: bool = True,
    layout: Layout = Layout.NFT,
    nfft: int | None = None,
    power: int = 2,
    reflect_padding: bool = True,
    window_fn: Sequence[float] = (),
    window_length: int = 512,
    window_step: int = 256,
    **keywords: Unpack[HintedKeywords],
) -> NodeHandle:
    """Makes a spectrogram of a waveform that has one channel. Its shape is (nfft // 2 + 1, windows).

    Args:
        center_windows: Whether window ``i`` is centred on ``i * window_step``. Otherwise it starts there.
        layout: ``types.NFT``, or ``types.NTF`` to put time first.
        nfft: The length of the Fourier transform, by default ``window_length``.
        power: 2 for the power, or 1 for the magnitude.
        reflect_padding: Whether centred windows see the signal reflected at its ends. Otherwise they see zeros.
        window_fn: The ``window_length`` weights. By default they are a Hann window.
        window_length: The samples in a window.
        window_step: The samples from one window to the next.

    Example:
        power = fn.spectrogram(audio, nfft=512, window_length=400, window_step=160)
    """
    return add(
        spectrograms.SpectrogramOfWaveform, x, center_windows=center_windows, layout=layout, nfft=nfft, power=power,
        reflect_padding=reflect_padding, window_fn=window_fn, window_length=window_length, window_step=window_step,
        **_without_hints(keywords),
    )  # fmt: skip


def mel_filter_bank(
    x: NodeHandle,
    *,
    freq_high: float = 0.0,
    freq_low: float = 0.0,
    mel_formula: MelScale = MelScale.MELSCALE_SLANEY,
    nfilter: int = 128,
    normalize: bool = True,
    sample_rate: float | None = None,
    **keywords: Unpack[HintedKeywords],
) -> NodeHandle:
    """Sums the frequencies of a spectrogram in ``nfilter`` triangles, which are evenly spaced on the mel scale.

    Args:
        freq_high: Where the last triangle ends, in hertz. 0 is half the sample rate.
        freq_low: Where the first starts.
        mel_formula: ``types.MELSCALE_SLANEY`` or ``types.MELSCALE_HTK``.
        nfilter: The number of triangles, and so of frequencies in the result.
        normalize: Whether each triangle has an area of 1, and not a height of 1.
        sample_rate: By default the audio's own, and any other is an error. For arrays it is by default 44,100.

    Example:
        mel = fn.mel_filter_bank(power, nfilter=80)
    """
    return add(
        spectrograms.MelFilterBank, x, freq_high=freq_high, freq_low=freq_low, mel_formula=mel_formula,
        nfilter=nfilter, normalize=normalize, sample_rate=sample_rate, **_without_hints(keywords),
    )  # fmt: skip


def to_decibels(
    x: NodeHandle,
    *,
    cutoff_db: float = -200.0,
    multiplier: float = 10.0,
    reference: float = 0.0,
    top_db: float | None = None,
    **keywords: Unpack[HintedKeywords],
) -> NodeHandle:
    """Gives ``multiplier * log10(x / reference)``.

    Args:
        cutoff_db: The least result.
        multiplier: 10 for powers, or 20 for magnitudes.
        reference: The value of 0 dB. With 0, it is each sample's maximum.
        top_db: How far below its sample's highest a result may lie.

    Example:
        log_mel = fn.to_decibels(mel, reference=1.0, cutoff_db=-80)
    """
    return add(
        spectrograms.ToDecibels, x, cutoff_db=cutoff_db, multiplier=multiplier, reference=reference, top_db=top_db,
        **_without_hints(keywords),
    )  # fmt: skip


def mask_spectrogram(
    x: NodeHandle,
    *,
    axis: str,
    mask_param: int,
    mask_value: float = 0.0,
    max_fraction: float = 1.0,
    seed: int = 0,
    **keywords: Unpack[AudioKeywords],
) -> NodeHandle:
    """Sets a random band of a spectrogram to ``mask_value``, as SpecAugment does.

    Args:
        axis: ``"time"`` or ``"frequency"``.
        mask_param: The band's width is uniform from 0 to below this.
        mask_value: What the band is filled with.
        max_fraction: A further bound on the width, as a fraction of the axis.

    Example:
        masked = fn.mask_spectrogram(log_mel, axis="time", mask_param=40)
    """
    return add(
        masking.MaskSpectrogram, x, axis=axis, mask_param=mask_param, mask_value=mask_value, max_fraction=max_fraction,
        seed=seed, **keywords,
    )  # fmt: skip


def nonsilent_region(
    x: NodeHandle,
    *,
    cutoff_db: float = -60.0,
    reference_power: float = 0.0,
    reset_interval: int = 8192,
    window_length: int = 2048,
    device: str | None = None,
) -> tuple[NodeHandle, NodeHandle]:
    """Finds the part of a waveform between its leading and its trailing silence. The steps before it run on the CPU.

    Args:
        cutoff_db: A window is silent if its mean power lies further below the reference than this.
        reference_power: With 0, it is that of the sample's loudest window.
        reset_interval: After this many samples the running sum starts afresh, so that errors do not add up.
        window_length: The samples in a window.

    Returns:
        The start and the length, as int32. They can be outputs, or go to ``fn.slice``.

    Example:
        start, length = fn.nonsilent_region(audio)
        speech = fn.slice(audio, anchor=[start], shape=[length])
    """
    region = add(
        NonsilentRegion, x, cutoff_db=cutoff_db, reference_power=reference_power, reset_interval=reset_interval,
        window_length=window_length, device=device,
    )  # fmt: skip
    return add(RegionPart, region, part="start"), add(RegionPart, region, part="length")


def _region_of(given: Any, part: str) -> NodeHandle | None:
    """The node of the region, if ``given`` is that part of one."""
    if not isinstance(given, NodeHandle) or given.id is None:
        return None
    return given.builder.inputs(given.id)[0] if given.builder.declaration(given.id) == RegionPart(part=part) else None


def without_silence(
    inputs: Sequence[NodeHandle], anchors: list[Any], lengths: list[Any], axes: Sequence[int]
) -> tuple[list[NodeHandle], list[Any], list[Any]]:
    """Does the part of ``fn.slice`` that depends on a ``nonsilent_region``.

    Returns the inputs without their silence, and the anchor and shape of the slice that is still to be taken of them.
    """
    region, has_length = _region_of(anchors[0], "start"), isinstance(lengths[0], NodeHandle)
    is_first = not axes or axes[0] == 0
    is_one_region = not has_length or _region_of(lengths[0], "length") == region
    has_others = any(isinstance(item, NodeHandle) for item in anchors[1:] + lengths[1:])
    if region is None or region.id is None or has_others or not (is_first and is_one_region):
        raise ValueError(
            "slice: of nodes, it takes only the start of fn.nonsilent_region as the anchor of axis 0, and that "
            f"region's length as the shape there; got anchor={anchors} and shape={lengths}"
        )
    (searched,), search = region.builder.inputs(region.id), vars(region.builder.declaration(region.id))
    trimmed = [add(NonsilentSlice, x, searched, to_the_end=not has_length, **search) for x in inputs]
    return trimmed, [0, *anchors[1:]], [-1 if has_length else lengths[0], *lengths[1:]]
