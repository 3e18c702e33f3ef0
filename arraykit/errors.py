"""The errors of a single sample and of a storage, and the safe way to show a path in a message."""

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
    """Returns ``text`` as it is safe to show.

    Control characters and undecodable bytes are spelled out, so that a file's name cannot steer a terminal. The
    passwords and signatures of URLs are left out.
    """
    if "://" in text:
        text = URL_SIGNATURE.sub("", URL_PASSWORD.sub("", text))
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


class SampleError(RuntimeError):
    """A sample that cannot be read, decoded or transformed. It is raised when the sample's batch is due.

    With ``on_error="skip"``, a ``Pipeline`` or ``Loader`` passes over the sample instead, and lists it in ``skipped``.

    Args:
        path: The sample's file or record, which is kept in the attribute ``path``.
        problem: What is wrong with it, which is kept in the attribute ``problem``.

    Example:
        try:
            sample = ak.data.folder("photos")[0]
        except ak.SampleError as error:
            print(error.path, error.problem)
    """

    def __init__(self, path: str, problem: str) -> None:
        path = printable(path) if "://" in path else path
        super().__init__(path, problem)
        self.path = path
        self.problem = problem

    def __str__(self) -> str:
        text = printable(f"{self.path}: {self.problem}")
        return f'{text}; mend or remove the file, or pass on_error="skip" to the pipeline'


class StorageError(RuntimeError):
    """A server has failed on every attempt, or refuses to answer.

    No file is at fault, so this is neither a ``SampleError`` nor an ``OSError``, and ``on_error="skip"`` never skips
    it.

    Args:
        url: What was asked for. The attribute ``url`` has it without passwords and signatures.
        problem: What went wrong, which is kept in the attribute ``problem``.
    """

    def __init__(self, url: str, problem: str) -> None:
        super().__init__(printable(url), printable(problem))
        self.url, self.problem = self.args

    def __str__(self) -> str:
        return f"{self.url}: {self.problem}"


Failures = dict[int, SampleError]
"""The error of each row of a batch that has failed."""


@contextlib.contextmanager
def blaming(path: str, problem: str) -> Iterator[None]:
    """Turns an exception in the block into a ``SampleError`` for ``path``, as parsers raise all kinds.

    A lack of memory and a ``StorageError`` pass unchanged, since the file is not at fault.
    """
    try:
        yield
    except (SampleError, StorageError, MemoryError):
        raise
    except Exception as error:
        raise SampleError(path, f"{problem} ({error})") from error
