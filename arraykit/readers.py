"""Another name for ``arraykit.fn.readers``, since rocAL's programs import it from the top of the package."""

from arraykit.fn.readers import *  # noqa: F403
from arraykit.fn.readers import __all__ as __all__
