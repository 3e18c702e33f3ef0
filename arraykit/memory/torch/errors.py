"""Making the C++ exceptions that torch's allocator must throw, with no compiler.

torch accepts a null pointer from an allocator, and would make a tensor at address 0. So an error is built here by the
constructors that torch and the C++ library export, as the Itanium ABI lays them out, and the core then throws it.
"""

import ctypes
from ctypes import c_char_p, c_size_t, c_uint32, c_void_p
from pathlib import Path
from typing import Any

_STRING = "NSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
_ERROR_BYTES = 1024  # far more than c10::Error takes
_STRING_BYTES = 32


class _SourceLocation(ctypes.Structure):
    _fields_ = (("function", c_char_p), ("file", c_char_p), ("line", c_uint32))


class Errors:
    """Builds torch's C++ exceptions. Making it raises ``RuntimeError`` if this build of torch lacks a needed symbol."""

    def __init__(self, torch: Any) -> None:
        try:
            # Looking in a library looks in those that it needs too, so this reaches c10 and torch's C++ library.
            library = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / "libc10_cuda.so"))

            def function(symbol: str, result: Any, *parameters: Any) -> Any:
                return ctypes.PYFUNCTYPE(result, *parameters)((symbol, library))

            def address(symbol: str) -> int:
                return ctypes.addressof(ctypes.c_char.in_dll(library, symbol))

            self._allocate = function("__cxa_allocate_exception", c_void_p, c_size_t)
            self._make_string = function(f"_Z{_STRING[:-1]}C1EPKcRKS3_", None, c_void_p, c_char_p, c_void_p)
            self._drop_string = function(f"_Z{_STRING[:-1]}D1Ev", None, c_void_p)
            self._make_error = function(
                f"_ZN3c105ErrorC1ENS_14SourceLocationE{_STRING}", None, c_void_p, _SourceLocation, c_void_p
            )
            self._throw = address("__cxa_throw")
            self._any_error = address("_ZTIN3c105ErrorE")
            self._out_of_memory = address("_ZTIN3c1016OutOfMemoryErrorE")  # a subclass that adds nothing
            self.throw_bad_alloc = address("_ZSt17__throw_bad_allocv")
        except (OSError, AttributeError, ValueError) as error:
            raise RuntimeError(
                f"torch=True needs a CUDA build of torch 2.7 or later for Linux, got {torch.__version__} ({error})"
            ) from None

    def to_throw(self, error: Exception) -> tuple[int, int, int, int]:
        """A C function and its arguments, which throw the error as torch's ``OutOfMemoryError`` or ``RuntimeError``."""
        if isinstance(error, MemoryError):  # trainers know the error by its first words
            kind, message = self._out_of_memory, f"CUDA out of memory. {str(error).removeprefix('Out of memory: ')}"
        else:
            kind, message = self._any_error, f"{type(error).__name__} in arraykit's pool: {error}"
        text, allocator = (ctypes.c_int64 * (_STRING_BYTES // 8))(), ctypes.c_int64()
        self._make_string(text, message.encode(errors="backslashreplace"), ctypes.byref(allocator))
        thrown = self._allocate(_ERROR_BYTES)
        self._make_error(thrown, _SourceLocation(b"malloc", b"arraykit", 0), text)
        self._drop_string(text)
        virtual_functions = ctypes.c_int64.from_address(thrown).value
        return self._throw, thrown, kind, ctypes.c_int64.from_address(virtual_functions).value  # the first destroys
