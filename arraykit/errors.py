"""The errors of a single sample and of a storage, and how they show a path."""

import contextlib
import re
from collections.abc import Iterator

URL_PASSWORD = re.compile(r"(?<=://)[^/?\s:@]*:[^/?\s]*@|(?:(?<=http://)|(?<=https://))[^/?\s]+@")
URL_SIGNATURE = re.compile(
    r"\?(?:[^?\s]*&)?(?:[\w-]*(?:signature|token|secret|password|credential|api[_-]?key)|sig|key|auth)="
    r"(?:(?!::)[^\s'\"])*(?<![:;,])",
    re.IGNORECASE,
)
"""The whole query of a URL that is signed or holds a token."""


def printable(text: str) -> str:
    """With control characters and undecodable bytes spelled out, so that a file's name cannot steer a terminal.

    The passwords and signatures of URLs are left out.
    """
    if "://" in text:
        text = URL_SIGNATURE.sub("", URL_PASSWORD.sub("", text))
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


class SampleError(RuntimeError):
    """A file that cannot be used. With ``on_error="skip"`` another sample takes its place."""

    def __init__(self, path: str, problem: str) -> None:
        path = printable(path) if "://" in path else path
        super().__init__(path, problem)
        self.path, self.problem = path, problem

    def __str__(self) -> str:
        text = printable(f"{self.path}: {self.problem}")
        return f'{text}; mend or remove the file, or pass on_error="skip" to the pipeline'


class StorageError(RuntimeError):
    """A server that has failed on every attempt, or refuses to answer.

    That is no fault of a file, so it is neither a ``SampleError`` nor an ``OSError``, and nothing ever skips it.
    """

    def __init__(self, url: str, problem: str) -> None:
        super().__init__(printable(url), printable(problem))
        self.url, self.problem = self.args

    def __str__(self) -> str:
        return f"{self.url}: {self.problem}"


Failures = dict[int, SampleError]
"""By row."""


@contextlib.contextmanager
def blaming(path: str, problem: str) -> Iterator[None]:
    """Parsers raise all kinds of exception for a damaged file. A lack of memory or a server is not its fault."""
    try:
        yield
    except (SampleError, StorageError, MemoryError):
        raise
    except Exception as error:
        raise SampleError(path, f"{problem} ({error})") from error
