"""The text of URLs: chains of them, and the passwords and signatures that they may hold.

fsspec writes a file within an archive as ``zip://cats/1.jpg::s3://bucket/all.zip``. A name cannot be appended to that,
so readers work with the same path turned round: ``zip://::s3://bucket/all.zip::/cats/1.jpg``.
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
    """A chained URL with the path within the archive at its end. Any other is returned as it is."""
    if "::" not in url or _TURNED.match(url) or not (chain := _CHAIN.fullmatch(url)):
        return url
    return f"{chain[1]}::{chain[3]}::/{chain[2].lstrip('/')}"


def prefix_of(url: str) -> str:
    """What names its file system: ``scheme://``, or in a turned chain all up to ``::/``. Nothing for a local path."""
    found = ("::" in url and _TURNED.match(url)) or _SCHEME.match(url)
    return found[0] if found else ""


def archive_of(prefix: str) -> tuple[str, str] | None:
    """For the prefix of a turned chain, its scheme and the archive's own path."""
    if not _TURNED.fullmatch(prefix):
        return None
    scheme, _, archive = prefix.partition("://::")
    return scheme, archive.removesuffix("/").removesuffix("::")


def has_secret(url: str) -> bool:
    return bool(URL_PASSWORD.search(url) or URL_SIGNATURE.search(url))


def without_secrets(url: str) -> str:
    """Without its user and password, and without its query if that holds a signature or a token."""
    return URL_SIGNATURE.sub("", URL_PASSWORD.sub("", url)) if "://" in url else url


def secrets_of(url: str) -> Iterator[tuple[str, str]]:
    """Pairs of a URL without secrets, and the same with them.

    A password holds for its whole server, and the signature of a pattern for the folder that its files lie in.
    """
    for link in re.split(rf"::(?={_WORD}://)", url):
        if URL_PASSWORD.search(link) and (origin := _ORIGIN.match(link)):
            yield without_secrets(origin[0]), origin[0]
        if signature := URL_SIGNATURE.search(link):
            base = re.split(r"/[^/]*[*{]", link[: signature.start()])[0].rstrip("/")
            yield without_secrets(base), base + signature[0]


def with_secrets(url: str, signed: Mapping[str, str]) -> str:
    """The URL with the secrets of the nearest of ``signed`` that it lies in. Those are pairs from ``secrets_of``."""
    known = url
    while signed and "://" in known:
        if whole := signed.get(known):
            base, mark, query = whole.partition("?")
            return base + url[len(known) :] + mark + query
        known = known.rpartition("/")[0]
    return url
