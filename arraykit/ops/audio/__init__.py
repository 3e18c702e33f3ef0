"""The operators of audio: on waveforms, and on their spectrograms."""

from arraykit.ops.audio import masking, spectrograms, waveforms  # noqa: F401
