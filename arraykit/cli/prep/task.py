"""A worker's part of ``prep``: from some files to whole results, which wait in a scratch folder.

Photos and small ``.npy`` files go through the pipeline's engine, in batches. Other arrays are made in blocks.
"""

import dataclasses
import os
import secrets
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np

from arraykit.cli.inputs.trees import InputFile
from arraykit.cli.parallel.workers import Failure
from arraykit.cli.prep.blockwise import execution
from arraykit.cli.prep.blockwise.plan import ArrayPlan, plan_for
from arraykit.cli.prep.blockwise.steps import ResultBuilder, ResultSpec
from arraykit.cli.prep.flags import PrepFlags
from arraykit.cli.prep.result_files import Storing
from arraykit.errors import SampleError

T = TypeVar("T")


class MadeResult(NamedTuple):
    """A whole result that is not in its place yet."""

    path: str
    stamp: str
    """A text that identifies the steps that made the result, for the manifest."""
    in_blocks: bool = False


def attempt(folder: str, work: Callable[..., T], *arguments: Any) -> T | Failure:
    """Return ``work(*arguments)``, or a ``Failure`` if its file is bad.

    An error in writing to ``folder`` ends the run.
    """
    try:
        return work(*arguments)
    except SampleError as error:
        return Failure(error.problem)
    except (ValueError, TypeError, ModuleNotFoundError) as error:
        return Failure(str(error))
    except MemoryError as error:
        return Failure(f"there is not enough memory for it ({error})")
    except OSError as error:
        remedy = "every worker must see DST at this path" if isinstance(error, FileNotFoundError) else "mend that"
        raise OSError(f"cannot write in {folder} ({error.strerror}); {remedy}, and run again") from None


@dataclasses.dataclass(frozen=True)
class PrepTask:
    """The ``Job`` that makes a share's results, and writes each into the folder ``scratch``."""

    source: PrepFlags | bytes
    """The flags, or a serialized pipeline."""
    device: str
    storing: Storing
    scratch: str
    flags: PrepFlags | None
    """The flags, unless the user gave a pipeline file."""
    most_bytes: int
    """A larger array is not made here. Its plan is returned, so that its parts can be spread over all workers."""

    def _new_path(self) -> str:
        """Return a random path in the scratch folder, since Dask may run a share twice at once."""
        return os.path.join(self.scratch, secrets.token_hex(12))

    def _store(self, file: InputFile, array: np.ndarray, stamp: str) -> MadeResult | Failure:
        path = self._new_path()
        return attempt(self.scratch, self.storing.write_whole, path, file.key, array) or MadeResult(path, stamp)

    def _in_blocks(self, file: InputFile, flags: PrepFlags) -> MadeResult | ArrayPlan | None:
        """Make an array's result, or only the plan of a large one.

        Returns None for a file that goes through the engine.
        """
        if not (array := flags.array_for_blocks(file.path)):
            return None
        plan = plan_for(array, flags)
        self.storing.check(plan.dtype)
        if plan.nbytes > self.most_bytes:
            return plan
        spec = ResultSpec(plan, file.path, file.key, self.storing, self._new_path())
        return MadeResult(execution.carry_out_here(spec, array), flags.stamp, in_blocks=True)

    def __call__(self, inputs: list[InputFile]) -> list[MadeResult | ArrayPlan | Failure]:
        results: dict[int, Any] = {}
        if self.flags:
            for file in self.flags.opening.candidates(inputs):
                results[file.number] = attempt(self.scratch, self._in_blocks, file, self.flags)
        if rest := [file for file in inputs if results.get(file.number) is None]:
            from arraykit.cli.prep.batched.converter import converter  # which arrays need not wait for

            made = converter(self.source, self.device, self.flags)(rest, self._store)
            results |= zip([file.number for file in rest], made, strict=True)
        return [results[file.number] for file in inputs]


def do_parts(spec: ResultSpec, step: Callable[..., Any], arguments: tuple, parts: list[InputFile]) -> list[Any]:
    """The ``Job`` that takes some parts of one large array through a step of ``ResultBuilder``."""
    builder = ResultBuilder(spec)
    return [attempt(os.path.dirname(spec.path), step, builder, each.part, *arguments) for each in parts]
