"""Another name for ``arraykit.fn.decoders``, since rocAL's programs import it from the top of the package."""

from arraykit.fn.decoders import *  # noqa: F403
from arraykit.fn.decoders import __all__ as __all__
