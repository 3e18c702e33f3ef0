"""Telling a sound file by its name or by its first bytes."""

import os
import re

EXTENSIONS = frozenset(
    [
        ".wav", ".wave", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".aifc", ".rf64", ".w64", ".au",
        ".caf", ".sph",
        # These cannot be decoded. They are listed so that they fail by name, and do not vanish.
        ".m4a", ".aac", ".wma", ".amr", ".ape", ".wv",
    ]
)  # fmt: skip

SIGNATURE_BYTES = 12

_SIGNATURE = re.compile(
    rb"(?:RIFF|RIFX|RF64)....WAVE|FORM....AIF|fLaC|OggS|ID3|\xff[\xe2\xe3\xf2\xf3\xfa\xfb]", re.DOTALL
)


def is_sound(path: str) -> bool:
    """Whether a path has the extension of a sound file, in any case."""
    return os.path.splitext(path)[1].lower() in EXTENSIONS


def starts_as_sound(start: bytes) -> bool:
    """Whether a file with these first bytes is WAV, AIFF, FLAC, Ogg or MP3."""
    return bool(_SIGNATURE.match(start))
