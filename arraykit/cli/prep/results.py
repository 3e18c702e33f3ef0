"""The results of one run of ``prep``: their names, which are up to date, and putting new ones in their places."""

import contextlib
from collections.abc import Callable, Hashable, Iterator, Sequence

from arraykit.cache.disk import entry_file
from arraykit.cli.inputs.decoding import with_flags
from arraykit.cli.inputs.trees import InputFile, Tree, npy_header_at
from arraykit.cli.parallel.runner import JobRunner
from arraykit.cli.parallel.workers import Failure
from arraykit.cli.prep import destination
from arraykit.cli.prep.blockwise import large_arrays
from arraykit.cli.prep.blockwise.plan import ArrayPlan
from arraykit.cli.prep.destination import Finished, NotPlaced, OutputFolder
from arraykit.cli.prep.flags import PrepFlags
from arraykit.cli.prep.result_files import Storing
from arraykit.cli.prep.task import MadeResult
from arraykit.errors import SampleError
from arraykit.formats.arrays import bare_name


def _stamps(file: InputFile, flags: PrepFlags | None, by_pipeline: Callable[[InputFile], str]) -> Iterator[str]:
    """Yield the stamps that an up-to-date result may have. A large ``.npy`` may have been made in blocks, or whole."""
    if flags and (array := flags.opening.array_at(file.path)):
        yield flags.stamp
        if not flags.fits_pipeline(array):
            return
    yield by_pipeline(file)


class PrepResults:
    """The results of one run, and their counts.

    If DST names a single file's result, ``only_key`` is that name's stem.
    """

    def __init__(self, tree: Tree, storing: Storing, only_key: str | None) -> None:
        self._tree, self._storing = tree, storing
        keys = [only_key] if only_key else destination.keys_of(tree.names)
        self.renamed = 0 if only_key else sum(k != bare_name(name) for k, name in zip(keys, tree.names, strict=True))
        """How many results keep their input's extension in their name, to tell them apart."""
        self._keys: list[Hashable] = list(keys)
        if storing.format == "sparse":
            self._keep_keys_of_entries()
        self._large: list[tuple[InputFile, ArrayPlan]] = []
        self.written = self.nbytes = self.in_blocks = 0
        self.fresh: set[str] = set()
        """The results that are up to date, as far as is known yet."""

    def _keep_keys_of_entries(self) -> None:
        """When the inputs are a cache's entries, keep their keys, even those that a file's name does not spell out."""
        taken = set(self._keys)
        for file in self._tree:
            if file.name.endswith(entry_file.ENDING) and self.name(file.number) != file.name:
                with contextlib.suppress(OSError, ValueError):  # reading it will say what is wrong
                    key = entry_file.read_header(file.path).key
                    if key not in taken and self._storing.name_of(key) == file.name:
                        self._keys[file.number] = key

    def name(self, number: int) -> str:
        return self._storing.name_of(self._keys[number])

    def input(self, number: int) -> InputFile:
        return self._tree[number]._replace(key=self._keys[number])

    def _origin(self, number: int, stamp: str) -> str:
        return f"{self._storing.stamp(stamp)} {self._tree.version(number)}"

    def due(self, source: PrepFlags | bytes, flags: PrepFlags | None, folder: OutputFolder) -> Sequence[int]:
        """Return the numbers of the files whose results are missing or out of date.

        The other results become ``fresh``.
        """
        from arraykit.cli.prep.batched.methods import Methods  # which a first run on arrays need not wait for

        methods, numbers = Methods(source), []

        def by_pipeline(file: InputFile) -> str:
            return methods.of(file.path, npy_header_at(file.path)).stamp(file.number)

        for file in self._tree:
            with contextlib.suppress(SampleError, ValueError, OSError, ImportError):  # making it will say what is wrong
                origins = (self._origin(file.number, stamp) for stamp in _stamps(file, flags, by_pipeline))
                if folder.is_current(name := self.name(file.number), origins):
                    self.fresh.add(name)
                    continue
            numbers.append(file.number)
        return numbers

    def place(
        self, share: list[tuple[InputFile, MadeResult | ArrayPlan]], folder: OutputFolder, runner: JobRunner
    ) -> None:
        """Move a share's finished results into DST. A file that has only a plan so far is kept for ``make_large``."""
        self._large += [(file, plan) for file, plan in share if isinstance(plan, ArrayPlan)]
        whole = [(file, made) for file, made in share if isinstance(made, MadeResult)]
        finished = [
            Finished(self.name(f.number), self._origin(f.number, made.stamp), made.path, self._tree.changed(f.number))
            for f, made in whole
        ]
        for (file, made), result, outcome in zip(whole, finished, folder.place(finished), strict=True):
            if isinstance(outcome, OSError):
                runner.fail(file.name, f"its result {result.name} cannot be written ({outcome.strerror})")
            elif outcome is NotPlaced.REFUSED:
                runner.fail(file.name, f"{result.name} in DST is not as prep left it; remove it, or add --overwrite")
            else:
                self.fresh.add(result.name)
                if isinstance(outcome, int):
                    self.written += 1
                    self.nbytes += outcome
                    self.in_blocks += made.in_blocks

    def make_large(self, folder: OutputFolder, runner: JobRunner) -> None:
        """Make the large arrays one after the other, each on all workers.

        Half-made results of any others are removed.
        """
        waiting = {
            large_arrays.folder_name(file, self._tree.version(file.number), plan, self._storing): (file, plan)
            for file, plan in self._large
        }
        folder.drop_unfinished(waiting)
        for name, (file, plan) in list(waiting.items()):
            made = large_arrays.make(file, plan, self._storing, folder.unfinished(name), self._tree, runner)
            if isinstance(made, Failure):
                runner.fail(file.name, with_flags(made.problem))
            else:
                self.place([(file, made)], folder, runner)
            del waiting[name]
            folder.drop_unfinished(waiting)
