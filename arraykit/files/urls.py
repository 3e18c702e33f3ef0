"""The text of URLs: chains of them, and the passwords and signatures that they may hold.

fsspec writes a file within an archive as the chain ``zip://cats/1.jpg::s3://bucket/all.zip``. A name cannot be appended
to that, so readers work with the turned form, which has the inner path last:
``zip://::s3://bucket/all.zip::/cats/1.jpg``.
"""

import re
from collections.abc import Iterator, Mapping

from arraykit.errors import URL_PASSWORD, URL_SIGNATURE

_WORD = r"[A-Za-z][A-Za-z0-9+._-]+"
_WRAPPERS = rf"(?:{_WORD}(?:://)?::)*?"
# An archive's path may be local. After any other scheme, only a second URL makes a chain of "::".
_CHAIN = re.compile(
    rf"({_WRAPPERS}(?:zip|tar|libarchive|reference)://|{_WRAPPERS}{_WORD}://(?=[^?]*::{_WORD}://))(.*?)::(.+)"
)
_TURNED = re.compile(rf"{_WRAPPERS}{_WORD}://::.+::(?:/|$)")
_SCHEME = re.compile(rf"{_WRAPPERS}{_WORD}://")
_ORIGIN = re.compile(rf"{_WORD}://[^/?]*")


def turned(url: str) -> str:
    """Returns a chained URL with the path within the archive moved to its end. Any other URL stays as it is."""
    if "::" not in url or _TURNED.match(url) or not (chain := _CHAIN.fullmatch(url)):
        return url
    return f"{chain[1]}::{chain[3]}::/{chain[2].lstrip('/')}"


def prefix_of(url: str) -> str:
    """Returns the part that names the file system: ``scheme://``, or in a turned chain all up to ``::/``.

    The prefix of a local path is empty.
    """
    found = ("::" in url and _TURNED.match(url)) or _SCHEME.match(url)
    return found[0] if found else ""


def archive_of(prefix: str) -> tuple[str, str] | None:
    """Returns the scheme and the archive's own path in the prefix of a turned chain, or None for any other."""
    if not _TURNED.fullmatch(prefix):
        return None
    scheme, _, archive = prefix.partition("://::")
    return scheme, archive.removesuffix("/").removesuffix("::")


def has_secret(url: str) -> bool:
    return bool(URL_PASSWORD.search(url) or URL_SIGNATURE.search(url))


def without_secrets(url: str) -> str:
    """Returns ``url`` without its user and password, and without its query if that holds a signature or a token."""
    return URL_SIGNATURE.sub("", URL_PASSWORD.sub("", url)) if "://" in url else url


def secrets_of(url: str) -> Iterator[tuple[str, str]]:
    """Yields a pair for each secret in ``url``: the URL that it holds for, without the secret and with it.

    A password holds for its whole server, and the signature of a pattern for the folder that its files lie in.
    """
    for link in re.split(rf"::(?={_WORD}://)", url):
        if URL_PASSWORD.search(link) and (origin := _ORIGIN.match(link)):
            yield without_secrets(origin[0]), origin[0]
        if signature := URL_SIGNATURE.search(link):
            base = re.split(r"/[^/]*[*{]", link[: signature.start()])[0].rstrip("/")
            yield without_secrets(base), base + signature[0]


def with_secrets(url: str, signed: Mapping[str, str]) -> str:
    """Puts back into ``url`` the secrets of the nearest URL above it in ``signed``, which ``secrets_of`` fills."""
    known = url
    while signed and "://" in known:
        if whole := signed.get(known):
            base, mark, query = whole.partition("?")
            return base + url[len(known) :] + mark + query
        known = known.rpartition("/")[0]
    return url
