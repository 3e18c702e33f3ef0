"""Another name for ``arraykit.fn.random``, since rocAL's programs import it from the top of the package."""

from arraykit.fn.random import *  # noqa: F403
from arraykit.fn.random import __all__ as __all__
