"""The operators for scans and other volumes. Importing a module declares its own."""

from arraykit.ops.volumes import blurring, intensities, resampling, warping, windows  # noqa: F401
