"""Loading the compiled core, from the disk if it is there, and making its Python types and functions.

It has a cache of its own, beside the kernels', so that loading it imports llvmlite but not Numba.
"""

import contextlib
import ctypes
import sys
from pathlib import Path
from types import BuiltinFunctionType
from typing import TYPE_CHECKING, Any

from arraykit.locks import new_rlock
from arraykit.memory.core import holders, language, tensors  # noqa: F401, which declare the functions
from arraykit.memory.core.records import RECORDS, Hold
from arraykit.stored_code import PREBUILT, cache_root, read, read_or_build, version_of

# Of Python's stable ABI:
_FASTCALL_WITH_KEYWORDS = 0x80 | 0x02
_SLOT_GETBUFFER, _SLOT_DEALLOC, _SLOT_MEMBERS = 1, 52, 72
_MEMBER_OBJECT = 6


class _MethodDef(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


class _MemberDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("type", ctypes.c_int),
        ("offset", ctypes.c_ssize_t),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


class _Slot(ctypes.Structure):
    _fields_ = (("slot", ctypes.c_int), ("value", ctypes.c_void_p))


class _TypeSpec(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("size", ctypes.c_int),
        ("item_size", ctypes.c_int),
        ("flags", ctypes.c_uint),
        ("slots", ctypes.POINTER(_Slot)),
    )


def python_api(name: str, result: Any, *parameters: Any) -> Any:
    """A function of the interpreter. ``ctypes.pythonapi`` shares its own with every library, signatures included."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


_incref = python_api("Py_IncRef", None, ctypes.py_object)
_new_function = python_api("PyCFunction_NewEx", ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
_new_type = python_api("PyType_FromSpecWithBases", ctypes.py_object, ctypes.c_void_p, ctypes.py_object)


def keep_for_ever(value: object) -> int:
    """The address of an object that compiled code may use until the process ends, even after the modules are gone."""
    _incref(value)
    return id(value)


def hold_of(holder: Any) -> Hold:
    """The record within a lease, or within CuPy's memory from a pool. It is valid while the holder lives."""
    return Hold.from_address(id(holder) + type(holder).__basicsize__ - ctypes.sizeof(Hold))


class Core:
    """The loaded core. Each exported function is an attribute, which runs with the GIL held and returns an integer."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def __init__(self, addresses: dict[str, int]) -> None:
        self.addresses = addresses
        for name, address in addresses.items():
            kinds = [kind for key, kind in language.COMPILED[name].__annotations__.items() if key != "return"]
            parameters = [ctypes.POINTER(kind) if kind in RECORDS.values() else ctypes.c_int64 for kind in kinds]
            setattr(self, name, ctypes.PYFUNCTYPE(ctypes.c_int64, *parameters)(address))
        self._definitions = {
            name: _MethodDef(shown, addresses[name], _FASTCALL_WITH_KEYWORDS)
            for name, shown in (("lease_idle", b"lease_idle"), ("cupy_malloc", b"malloc"))
        }
        self.holder_types: set[type] = set()
        self.Lease = self.holder_type(b"arraykit.memory.Lease", object, "drop_lease", buffer="lease_buffer")
        """The type of an object that holds a block.

        For host memory it is a buffer, and the base of the arrays over it.
        """

    def holder_type(self, name: bytes, base: type, destructor: str, buffer: str | None = None) -> type:
        """A subclass that ends in a ``Hold``. Its instances start without a block, and have the attribute ``owner``."""
        size = base.__basicsize__ + ctypes.sizeof(Hold)
        members = (_MemberDef * 2)(_MemberDef(b"owner", _MEMBER_OBJECT, size - 8))
        slots = [_Slot(_SLOT_DEALLOC, self.addresses[destructor]), _Slot(_SLOT_MEMBERS, ctypes.addressof(members))]
        if buffer:
            slots.append(_Slot(_SLOT_GETBUFFER, self.addresses[buffer]))
        spec = _TypeSpec(name, size, 0, 0, (_Slot * (len(slots) + 1))(*slots))
        kind = _new_type(ctypes.addressof(spec), (base,))
        keep_for_ever((kind, spec, members))
        self.holder_types.add(kind)
        return kind

    def bind(self, name: str, *values: object) -> BuiltinFunctionType:
        """A built-in function that runs ``lease_idle`` or ``cupy_malloc``, bound to a tuple of these values."""
        return _new_function(ctypes.addressof(self._definitions[name]), values, None)


def _object_file(machine: Any) -> bytes:
    """The core's code, which suits every CPU of this architecture."""
    import llvmlite

    path = Path("arraykit-pool", version_of(Path(__file__).parent.glob("*.py"), llvmlite.__version__))
    return read(PREBUILT / path) or read_or_build(cache_root() / path, lambda: _compiled(machine))


def _compiled(machine: Any) -> bytes:
    from arraykit.memory.core import compiler

    return compiler.build(machine)


def _link() -> Core:
    """Load the core, under Numba's lock if Numba is imported.

    A fork waits for that lock, so a child finds LLVM's free.
    """
    numba_locks = sys.modules.get("numba.core.compiler_lock")
    with getattr(numba_locks, "global_compiler_lock", contextlib.nullcontext()):
        return _load()


def _load() -> Core:
    from llvmlite import binding

    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    machine = binding.Target.from_triple(binding.get_process_triple()).create_target_machine(jit=True)
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), machine)
    keep_for_ever(engine)
    engine.add_object_file(binding.ObjectFileRef.from_data(_object_file(machine)))
    engine.finalize_object()
    core = Core({name: engine.get_function_address(f"arraykit_{name}") for name in language.EXPORTED})
    keep_for_ever(core)
    return core


_loaded: list[Core] = []
_loading = new_rlock()


def load() -> Core:
    """The core. Unless the wheel brought it, the first call on a machine compiles it, in some seconds."""
    if not _loaded:
        with _loading:
            if not _loaded:
                _loaded.append(_link())
    return _loaded[0]
