"""Hugging Face's ``Trainer``, for data sets that are ``Loader`` objects.

The original makes a ``DataLoader`` of its own, and assumes that all ranks have batches of one size. This subclass takes
a loader's batches as they are, resumes by its epoch and step, and gathers each validation sample once, in order.
"""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
import transformers
from accelerate.data_loader import DataLoaderStateMixin
from accelerate.state import GradientState
from accelerate.utils import gather, pad_across_processes, recursively_apply

from arraykit.loader.loader import Loader

__all__ = ["Trainer"]

Fields = dict[str, Any]

_ARGUMENTS = {"image": "pixel_values", "mask": "labels", "label": "labels"}
"""The model's argument for each field. A batch may have both ``mask`` and ``label``, and then the mask is used."""


@dataclasses.dataclass
class _Training:
    """Stands in for the training ``DataLoader``, with the members that the trainer uses."""

    loader: Loader
    inputs: Callable[[Fields], Fields]
    done: int = 0
    """The batches of the epoch that were trained on before a restart."""

    @property
    def dataset(self) -> Any:
        return self.loader.dataset

    def __len__(self) -> int:
        return len(self.loader)

    def set_epoch(self, epoch: int) -> None:
        self.loader.set_epoch(epoch, self.done)

    def __iter__(self) -> Iterator[Fields]:
        return map(self.inputs, self.loader)


class _Evaluation(DataLoaderStateMixin):
    """Stands in for the validation ``DataLoader``.

    All ranks must take the same number of steps, since they gather after each. A rank with no sample for a step runs an
    earlier batch again, and ``gather`` drops those results.
    """

    def __init__(self, loader: Loader, inputs: Callable[[Fields], Fields]) -> None:
        self.loader = loader
        self.dataset = loader.dataset
        self._inputs = inputs
        self.gradient_state = GradientState()  # through which the trainer learns of the last step
        self._rows = 0  # the size of the latest batch
        self._indices = np.empty(0, np.int64)  # its samples; none if it only keeps this rank in step

    def __len__(self) -> int:
        return len(self.loader)

    def _stand_in(self) -> Fields:
        """A batch for the model to run on, for a rank that has had none."""
        loader = self.loader
        alone = Loader(
            loader.dataset, loader._transform, device=loader.device, to="torch", world_size=1, on_error="skip"
        )
        return next(iter(alone))

    def __iter__(self) -> Iterator[Fields]:
        epoch = iter(self.loader)
        steps = self.loader._sampler().steps()
        fields = None
        self.begin()
        try:
            for step in range(steps):
                batch = epoch.step()
                fields = epoch.fields(batch) if batch else fields or self._stand_in()
                self._rows = len(fields["name"])
                self._indices = batch.indices if batch else np.empty(0, np.int64)
                self.end_of_dataloader = step == steps - 1
                yield self._inputs(fields)
        finally:
            self.end()

    def gather(self, results: Any) -> Any:
        """The losses, logits or labels of the latest step, from all ranks, in the data set's order."""
        if isinstance(results, torch.Tensor) and results.ndim == 1:  # the loss is repeated for a full batch
            results = results[: self._rows]
        if self.loader.world_size == 1 and len(self._indices):
            return results
        return recursively_apply(self._gathered, results)

    def _gathered(self, tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.ndim:
            return gather(tensor) if self.loader.world_size > 1 else tensor
        if self.loader.world_size == 1:
            return tensor[:0]
        if len(tensor) != self._rows:
            raise ValueError(
                f"Trainer: a result of shape {tuple(tensor.shape)} does not have a row for each of {self._rows} "
                "samples, so the ranks cannot join it; give the validation Loader world_size=1"
            )
        indices = torch.full((self._rows,), -1, device=tensor.device)
        indices[: len(self._indices)] = torch.as_tensor(self._indices)
        indices = gather(pad_across_processes(indices, pad_index=-1))
        order = indices.argsort(stable=True)
        return gather(pad_across_processes(tensor))[order[indices[order] >= 0]]


class Trainer(transformers.Trainer):
    """``transformers.Trainer``, whose ``train_dataset``, ``eval_dataset`` and ``predict`` also take a ``Loader``.

    The loader needs ``to="torch"``, and decides the batch size and the order.

    Args:
        inputs: Makes the model's arguments from a batch. By default ``image`` is ``pixel_values``, ``mask`` or else
            ``label`` is ``labels``, and other fields go to the arguments of their names, if the model has those.

    Example::

        trainer = Trainer(model, args, train_dataset=ak.Loader(train, augment, 64, shuffle=True, to="torch"))
        trainer.train()
    """

    gather_function: Callable[[Any], Any]

    def __init__(self, *arguments: Any, inputs: Callable[[Fields], Fields] | None = None, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._inputs = inputs
        self._has_collator = (arguments[2] if len(arguments) > 2 else keywords.get("data_collator")) is not None
        if isinstance(self.train_dataset, Loader):
            self._adopt(self.train_dataset, "per_device_train_batch_size")
            self._train_batch_size = self.args.train_batch_size

    def _adopt(self, loader: Loader, size_argument: str) -> None:
        """Refuses what would not take effect, and gives the arguments the loader's batch size."""
        if loader._to != "torch":
            raise ValueError(f'Trainer: make the Loader with to="torch", got to={loader._to!r}')
        if self._has_collator:
            raise ValueError("Trainer: a Loader makes its batches itself; in place of data_collator, pass inputs=")
        given = getattr(self.args, size_argument)
        if given not in (loader.batch_size, getattr(transformers.TrainingArguments, size_argument)):
            raise ValueError(
                f"Trainer: {size_argument} is {given}, but the Loader's batch_size is {loader.batch_size}; give "
                "only the Loader's"
            )
        if size_argument == "per_device_train_batch_size":
            self.args.per_device_train_batch_size = loader.batch_size

    def _model_inputs(self, fields: Fields) -> Fields:
        if self._inputs:
            return self._inputs(fields)
        self._set_signature_columns_if_needed()
        taken = set(self._signature_columns) - {"label", "label_ids"}  # which the trainer adds for its own collator
        inputs = {name: value for name, value in fields.items() if name in taken}
        for name, argument in _ARGUMENTS.items():
            if name in fields and name not in taken and argument in taken and argument not in inputs:
                inputs[argument] = fields[name].long() if name == "mask" else fields[name]
        return inputs

    def get_train_dataloader(self) -> Any:
        if not isinstance(self.train_dataset, Loader):
            return super().get_train_dataloader()
        return _Training(self.train_dataset, self._model_inputs)

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if not isinstance(dataloader, _Training):
            return super().get_resumed_dataloader(dataloader, num_batches)
        return dataclasses.replace(dataloader, done=num_batches)

    def _evaluation(self, loader: Loader) -> _Evaluation:
        self._adopt(loader, "per_device_eval_batch_size")
        if loader.world_size not in (1, self.accelerator.num_processes):
            raise ValueError(
                f"Trainer: a validation Loader's world_size must be 1 or {self.accelerator.num_processes}, got "
                f"{loader.world_size}"
            )
        return _Evaluation(loader, self._model_inputs)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        given = self.eval_dataset if eval_dataset is None else eval_dataset
        given = self.eval_dataset[given] if isinstance(given, str) else given
        return self._evaluation(given) if isinstance(given, Loader) else super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if not isinstance(test_dataset, Loader):
            return super().get_test_dataloader(test_dataset)
        return self._evaluation(test_dataset)

    def evaluation_loop(self, dataloader: Any, *arguments: Any, **keywords: Any) -> Any:
        if not isinstance(dataloader, _Evaluation):
            return super().evaluation_loop(dataloader, *arguments, **keywords)
        before = self.gather_function, self.args.per_device_eval_batch_size
        self.gather_function, self.args.per_device_eval_batch_size = dataloader.gather, dataloader.loader.batch_size
        try:
            return super().evaluation_loop(dataloader, *arguments, **keywords)
        finally:
            self.gather_function, self.args.per_device_eval_batch_size = before
