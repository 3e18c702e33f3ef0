"""Where things that can be made again are kept from one run to the next."""

import os


def user_caches() -> str | None:
    """The user's cache folder, by the XDG rules. None for a user with no home, as in some containers."""
    given = os.environ.get("XDG_CACHE_HOME", "")
    caches = given if os.path.isabs(given) else os.path.expanduser("~/.cache")
    return caches if os.path.isabs(caches) else None
