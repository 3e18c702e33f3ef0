"""``VarStore``: named variables on one device."""

import contextlib
import copy
import os
import secrets
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from arraykit.device import Array, device_of, resolve
from arraykit.memory import TensorPool
from arraykit.variables.cells import Cell, Traits, locked
from arraykit.variables.files import checkpoints, safetensors_files
from arraykit.variables.files.prefixes import unwrapped
from arraykit.variables.initializers import SEED
from arraykit.variables.loading import TensorNameNotFound, Unusable, fill
from arraykit.variables.paths import Path
from arraykit.variables.table import Table, serves
from arraykit.variables.values.dtypes import native
from arraykit.variables.values.intake import bridge, is_torch, numbers_of
from arraykit.variables.values.transfers import copy_of, write
from arraykit.variables.variable import Variable, cell_of

FileName: TypeAlias = str | os.PathLike[str]


class VarStore:
    """A model's named parameters on one device, with the interface of tch-rs. Making a store allocates nothing.

    Make variables through ``root()``, and find them by their full names, as in ``store["layer.weight"]``. A store
    supports ``in``, ``len`` and iteration over those names. Every method may be called from any thread. GPU work is
    queued on CuPy's current stream, after the store's own earlier work on any other. A cast or a move that fails
    changes nothing.

    Args:
        device: ``"cpu"``, ``"cuda"``, ``"cuda:N"`` or ``"auto"``.
        seed: with a variable's full name, it decides that variable's random values. ``None`` picks one.
        pool: the ``TensorPool`` that holds the variables, on the devices that it serves. By default they are allocated
            as arraykit's other results are.

    Example::

        store = ak.VarStore(seed=7)
        layer = store.root() / "layer"
        weight = layer.kaiming_uniform("weight", [8, 4])
        store.half()
        store.save("model.safetensors")
        assert list(store) == ["layer.weight"] and weight.dtype == np.float16
    """

    def __init__(self, device: str = "auto", *, seed: int | None = 0, pool: TensorPool | None = None) -> None:
        device = resolve(device)
        """Return the variables' device: ``"cpu"`` or ``"cuda:N"``."""
        if pool is not None and not (isinstance(pool, TensorPool) and serves(pool, device)):
            raise ValueError(f"VarStore: pool must be a TensorPool that serves {device}, got {pool!r}")
        self._table = Table(device, secrets.randbits(64) if seed is None else SEED("VarStore", "seed", seed), pool)

    @classmethod
    def from_file(
        cls,
        path: FileName,
        device: str = "auto",
        *,
        seed: int | None = 0,
        pool: TensorPool | None = None,
        prefix: str = "",
    ) -> "VarStore":
        """Open a checkpoint as a new store, with a variable for each tensor. The floating ones are trainable.

        ``device``, ``seed`` and ``pool`` are as for `VarStore`.

        Args:
            path: anything that ``load`` reads.
            prefix: take only the tensors whose names start with this, under the rest of their names.

        Example::

            np.savez("weights.npz", bias=np.zeros(8, "float32"))
            assert ak.VarStore.from_file("weights.npz")["bias"].shape == (8,)
        """
        store = cls(device, seed=seed, pool=pool)
        table = store._table
        with checkpoints.opened("from_file", path, prefix) as sources:
            for name, source in sources.items():
                if isinstance(source, Unusable):
                    raise ValueError(f"{os.fsdecode(path)} cannot be opened as a store: {name!r} is {source.what}")
                array = table.allocate(source.shape, native(source.dtype), table.device)
                write(array, source)
                table.variables[name] = Variable(Cell(array, Traits(name, table.seed, learns=True)))
        table.infer_kind()
        return store

    @classmethod
    def from_module(cls, module: Any, *, seed: int | None = 0, pool: TensorPool | None = None) -> "VarStore":
        """Return a store that shares the memory of a torch module's parameters and buffers.

        A tied parameter is one variable with several names. From now on, cast and move the module through the store.
        ``seed`` and ``pool`` are as for `VarStore`.

        Example::

            network = torch.nn.Linear(4, 8)
            ak.VarStore.from_module(network).double()
            assert network.weight.dtype == torch.float64
        """
        if not is_torch(module, "nn.Module"):
            raise TypeError(f"from_module: module must be a torch.nn.Module, got a {type(module).__name__}")
        members = list(bridge().members(module))
        arrays = [numbers_of(member.tensor, f"from_module: {member.name!r}") for member in members]
        store = cls(_one_device("from_module", "the module's tensors", map(device_of, arrays)), seed=seed, pool=pool)
        table, shared = store._table, dict[int, Variable]()
        for member, array in zip(members, arrays, strict=True):
            if id(member.tensor) not in shared:
                traits = Traits(member.name, table.seed, learns=not member.is_buffer, persistent=member.persistent)
                shared[id(member.tensor)] = Variable(Cell(array, traits, link=bridge().SharedTensor(member.tensor)))
            variable = table.variables[member.name] = shared[id(member.tensor)]
            cell_of(variable).link.homes.append(member.home)
        table.infer_kind()
        return store

    @classmethod
    def merge(cls, stores: Iterable[tuple["VarStore", str | None]]) -> "VarStore":
        """Return one store that shares the variables of several. It has the first store's kind, seed and pool.

        Args:
            stores: pairs of a store and a prefix for its names, or None for no prefix. No dot is added to a prefix. The
                stores must be on one device.

        Example::

            actor, critic = ak.VarStore(), ak.VarStore()
            actor.root().zeros("bias", 4)
            critic.root().zeros("bias", 1)
            assert list(ak.VarStore.merge([(actor, "actor."), (critic, "critic.")])) == ["actor.bias", "critic.bias"]
        """
        parts = [_part(item) for item in stores]
        merged = cls(_one_device("merge", "the stores", (store.device() for store, _ in parts)))
        table = merged._table
        for store, prefix in parts:
            for name, variable in store.variables().items():
                if prefix + name in table.variables:
                    raise ValueError(f"merge: two stores have a variable {prefix + name!r}; give them other prefixes")
                table.variables[prefix + name] = variable
        for store, prefix in reversed(parts):  # so that the first has the last word
            table.seed, table.pool = store.seed, store._table.pool
            table.kinds |= {prefix + start: kind for start, kind in store._table.kinds.items()} | {"": store.kind()}
        return merged

    # Looking

    @property
    def seed(self) -> int:
        """The seed from which the variables' random values follow."""
        return self._table.seed

    def device(self) -> str:
        """``"cpu"`` or ``"cuda:N"``."""
        return self._table.device

    def kind(self) -> np.dtype:
        """Return the store's *kind*, which is the dtype of new trainable variables. It is float32 until a cast."""
        return self._table.kind("")

    def root(self) -> Path:
        """Return the `Path` at the top of the tree of names, through which variables are made."""
        return Path(self._table)

    def variables(self) -> dict[str, Variable]:
        """Return a new dict of the variables by full name, in the order in which they were made."""
        with self._table.lock:
            variables = dict(self._table.variables)
        for variable in variables.values():
            cell_of(variable).check()
        return variables

    def trainable_variables(self) -> list[Variable]:
        """Return the trainable variables, frozen or not, in the order in which they were made.

        A tied one comes once.
        """
        return [variable for variable in dict.fromkeys(self.variables().values()) if cell_of(variable).trainable]

    def is_empty(self) -> bool:
        """Whether the store has no variables."""
        return not len(self)

    def __len__(self) -> int:
        return len(self._table.variables)

    def __bool__(self) -> bool:
        """True even when empty, so that ``store or VarStore()`` means what it says."""
        return True

    def __contains__(self, name: object) -> bool:
        return name in self._table.variables

    def __iter__(self) -> Iterator[str]:
        return iter(self._table.cells())

    def __getitem__(self, name: str) -> Variable:
        if name not in self:
            raise TensorNameNotFound(f"the store has no variable {name!r}; variables() lists those it has", [name])
        return self._table.variables[name]

    def __repr__(self) -> str:
        return f"VarStore({self.device()!r}, kind={self.kind()}, {len(self)} variables)"

    def __copy__(self) -> "VarStore":
        """Another store of the same variables."""
        duplicate = object.__new__(type(self))
        vars(duplicate).update(vars(self), _table=copy.copy(self._table))
        return duplicate

    # Freezing, casting and moving

    def freeze(self) -> None:
        """Stop gradients for the trainable variables that there are now. They can still be written to."""
        for variable in self.variables().values():
            cell_of(variable).set_frozen(True)

    def unfreeze(self) -> None:
        """Make every trainable variable require gradients again."""
        for variable in self.variables().values():
            cell_of(variable).set_frozen(False)

    def set_kind(self, kind: Any) -> None:
        """Cast every variable, integers too, to the dtype ``kind``, and make that the dtype of new trainable variables.

        Raises:
            ValueError: a finite value would become infinite, or an imaginary part would be lost. Nothing is cast.
        """
        self.root().set_kind(kind)

    def half(self) -> None:
        """Cast the floating variables to float16, and make that the dtype of new trainable variables."""
        self.root().half()

    def bfloat16(self) -> None:
        """As ``half``, to bfloat16."""
        self.root().bfloat16()

    def float(self) -> None:
        """As ``half``, to float32."""
        self.root().float()

    def double(self) -> None:
        """As ``half``, to float64."""
        self.root().double()

    def set_device(self, device: str) -> None:
        """Move every variable to ``device``. All the new arrays are made before any old one is freed."""
        self._table.move(resolve(device))

    def copy(self, src: "VarStore") -> None:
        """Fill each variable in place from the variable of the same name in the store ``src``.

        ``src`` may be on any device, and each variable keeps its own dtype. Nothing is written unless all names and
        shapes fit.
        """
        if not isinstance(src, VarStore):
            raise TypeError(f"copy: src must be a VarStore, got a {type(src).__name__}")
        ours, theirs = self._table.cells(), src._table.cells()
        with locked([*ours.values(), *theirs.values()]):
            sources = {name: cell.claim() for name, cell in theirs.items() if name in ours}
            overwritten = set(ours.values())
            for name, values in sources.items():
                if theirs[name] in overwritten and theirs[name] is not ours[name]:  # shared, under another name
                    sources[name] = copy_of(values, device_of(values))
            fill(ours, sources, "copy: src", partial=False, allocate=None)

    # Files

    def save(
        self, path: FileName, *, metadata: Mapping[str, str] | None = None, max_shard_bytes: int | None = None
    ) -> None:
        """Write the variables' values to a file, which appears whole or not at all.

        Args:
            path: its ending chooses the format. ``.npz`` is NumPy's; ``.pt``, ``.pth`` or ``.bin`` a torch state dict;
                ``.safetensors.index.json`` Hugging Face's index, with shards beside it; and any other safetensors.
            metadata: texts to store by name, which only safetensors files can hold.
            max_shard_bytes: for an index, the most that a shard holds, unless one tensor is larger. The default is 5
                GB.
        """
        with self._saved() as arrays:
            checkpoints.save(path, arrays, metadata, max_shard_bytes)

    def load(self, path: FileName, *, prefix: str | None = None) -> None:
        """Fill every variable from a checkpoint. Each takes the dtype that it has in the file.

        Other tensors in the file are ignored. Nothing is written unless all names and shapes fit.

        Args:
            path: a file of any format that ``save`` writes, or a Hugging Face model's folder.
            prefix: what the file's names have before the store's, such as ``"ema."``. By default there is none, unless
                the names fit only under one usual wrapper, such as ``state_dict.`` or ``module.``.

        Raises:
            TensorNameNotFound: the file lacks some of the variables.
            ValueError: a shape differs, or the file is damaged.
        """
        self._load("load", path, prefix, partial=False, keep_dtypes=False)

    def load_partial(self, path: FileName, *, prefix: str | None = None) -> list[str]:
        """As ``load``, but leave alone the variables that the file lacks, and return their names."""
        return self._load("load_partial", path, prefix, partial=True, keep_dtypes=False)

    def read_safetensors(self, path: FileName, *, prefix: str | None = None) -> None:
        """As ``load``, and for any of its formats, but each variable keeps its dtype."""
        self._load("read_safetensors", path, prefix, partial=False, keep_dtypes=True)

    def fill_safetensors(self, path: FileName, *, prefix: str | None = None) -> list[str]:
        """As ``load_partial``, and for any of its formats, but each variable keeps its dtype."""
        return self._load("fill_safetensors", path, prefix, partial=True, keep_dtypes=True)

    def save_to_stream(self, stream: BinaryIO) -> None:
        """Write the variables as safetensors to a buffered binary file object, such as ``io.BytesIO``."""
        with self._saved() as arrays:
            safetensors_files.write(stream, arrays, None)

    def load_from_stream(self, stream: BinaryIO) -> None:
        """As ``load``, from a binary file object that holds safetensors. It is read to its end, into memory."""
        data = stream.read()
        with checkpoints.refusing("the stream", "safetensors"):
            sources = safetensors_files.read_bytes(data)
        cells = self._table.cells()
        fill(cells, unwrapped(sources, cells), "the stream", partial=False, allocate=self._table.allocate)

    @contextlib.contextmanager
    def _saved(self) -> Iterator[dict[str, Array]]:
        cells = self._table.cells()
        with locked(cells.values()):
            yield {name: cell.read() for name, cell in cells.items() if cell.traits.persistent}

    def _load(self, owner: str, path: FileName, prefix: str | None, *, partial: bool, keep_dtypes: bool) -> list[str]:
        allocate = None if keep_dtypes else self._table.allocate
        with checkpoints.opened(owner, path, "" if prefix is None else prefix) as sources:
            cells = self._table.cells()
            return fill(
                cells,
                unwrapped(sources, cells) if prefix is None else sources,
                os.fsdecode(path),
                partial=partial,
                allocate=allocate,
            )


def _part(item: Any) -> tuple[VarStore, str]:
    match item:
        case [VarStore() as store, str() | None as prefix]:
            return store, prefix or ""
    raise TypeError(f"merge: each item must be a VarStore and its prefix or None, got {item!r}")


def _one_device(owner: str, what: str, devices: Iterable[str]) -> str:
    distinct = sorted(set(devices)) or ["cpu"]
    if len(distinct) > 1:
        raise ValueError(f"{owner}: {what} must be on one device, got {' and '.join(distinct)}; move them first")
    return distinct[0]
