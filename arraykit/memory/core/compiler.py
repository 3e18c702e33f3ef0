"""Compiles the core with Numba, into one object file that needs nothing of Numba to load or to run.

Numba turns each function into LLVM's code on its own. Calls between them go by symbol, so nothing is compiled twice,
and LLVM then optimizes the whole.
"""

import functools
import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import binding, ir
from numba.core import cgutils, compiler, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.datamodel.models import PrimitiveModel
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr, infer_global, signature
from numba.extending import lower_builtin, lower_cast, lower_getattr_generic, lower_setattr_generic, register_model

from arraykit.memory.core import language
from arraykit.memory.core.records import FIELDS, RECORDS, FourWords, Record, offset_of

_WORD = ir.IntType(64)
_FOUR_WORDS = ir.ArrayType(_WORD, 4)
_STATIC = "arraykit_static"

Emit = Callable[..., ir.Value]


class _Pointer(types.Type):
    """A record, in compiled code."""

    def __init__(self, kind: type[Record]) -> None:
        self.kind = kind
        super().__init__(f"arraykit.{kind.__name__}")


def _type_of(annotation: Any) -> Any:
    name = getattr(annotation, "__name__", annotation)
    plain = {None: types.none, "int": types.int64, "bool": types.int64, "float": types.float64}
    return plain[name] if name in plain else _Pointer(RECORDS[name])


def _signature_of(function: Callable[..., Any]) -> Any:
    declared = inspect.signature(function)
    parameters = [_type_of(parameter.annotation) for parameter in declared.parameters.values()]
    return signature(_type_of(declared.return_annotation), *parameters)


def _pointer(builder: ir.IRBuilder, address: ir.Value, pointee: ir.Type = _WORD) -> ir.Value:
    return builder.inttoptr(address, pointee.as_pointer())


def _declare(module: ir.Module, symbol: str, arity: int, bits: int = 64) -> ir.Function:
    return cgutils.get_or_insert_function(module, ir.FunctionType(ir.IntType(bits), [_WORD] * arity), symbol)


def _widened(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    return value if value.type == _WORD else builder.sext(value, _WORD)


def _define(function: Any, typer: Callable[[Sequence[Any]], Any], emit: Emit) -> None:
    """Gives a function its meaning in compiled code. ``emit(builder, *values)`` returns the result."""

    class Template(AbstractTemplate):
        key = staticmethod(function)

        def generic(self, arguments: Sequence[Any], keywords: Any) -> Any:
            return typer(arguments)

    infer_global(function, types.Function(Template))

    @lower_builtin(function, types.VarArg(types.Any))
    def lower(context: Any, builder: ir.IRBuilder, called: Any, values: Sequence[ir.Value]) -> ir.Value:
        result = emit(builder, *values)
        return context.get_dummy_value() if called.return_type == types.none else result


def _of_integers(arguments: Sequence[Any]) -> Any:
    return signature(types.int64, *[types.int64] * len(arguments))


def _teach_records() -> None:
    def field(context: Any, builder: ir.IRBuilder, pointer: _Pointer, address: ir.Value, name: str) -> ir.Value:
        kind = context.get_value_type(_type_of(FIELDS[pointer.kind][name]))
        return _pointer(builder, builder.add(address, _WORD(offset_of(pointer.kind, name))), kind)

    register_model(_Pointer)(lambda manager, kind: PrimitiveModel(manager, kind, _WORD))

    @infer_getattr
    class Fields(AttributeTemplate):
        key = _Pointer

        def generic_resolve(self, pointer: _Pointer, name: str) -> Any:
            return _type_of(FIELDS[pointer.kind][name])

    @lower_getattr_generic(_Pointer)
    def read(context: Any, builder: ir.IRBuilder, pointer: _Pointer, address: ir.Value, name: str) -> ir.Value:
        return builder.load(field(context, builder, pointer, address, name))

    @lower_setattr_generic(_Pointer)
    def write(context: Any, builder: ir.IRBuilder, called: Any, values: Sequence[ir.Value], name: str) -> None:
        pointer, given = called.args
        value = context.cast(builder, values[1], given, _type_of(FIELDS[pointer.kind][name]))
        builder.store(value, field(context, builder, pointer, values[0], name))

    def compare(test: Any, sign: str, arity: int) -> None:
        """One record is compared with null."""

        @infer_global(test)
        class Template(AbstractTemplate):
            def generic(self, arguments: Sequence[Any], keywords: Any) -> Any:
                fits = len(arguments) == arity and isinstance(arguments[0], _Pointer) and len(set(arguments)) == 1
                return signature(types.boolean, *arguments) if fits else None

        @lower_builtin(test, *[_Pointer] * arity)
        def lower(context: Any, builder: ir.IRBuilder, called: Any, values: Sequence[ir.Value]) -> ir.Value:
            return builder.icmp_signed(sign, *[*values, _WORD(0)][:2])

    compare(bool, "!=", 1)
    compare(operator.not_, "==", 1)
    compare(operator.eq, "==", 2)
    compare(operator.ne, "!=", 2)
    lower_cast(_Pointer, types.Boolean)(lambda context, builder, _, __, value: cgutils.is_not_null(builder, value))
    for kind in FIELDS:  # so that the class can be named, as the first argument of `at`
        _define(kind, lambda arguments: None, lambda builder: None)


def _teach_primitives() -> None:
    def static(builder: ir.IRBuilder) -> ir.Value:
        words = builder.module.globals.get(_STATIC) or ir.GlobalVariable(builder.module, _FOUR_WORDS, _STATIC)
        return builder.ptrtoint(words, _WORD)

    def indirect(bits: int) -> Emit:
        def emit(builder: ir.IRBuilder, address: ir.Value, *values: ir.Value) -> ir.Value:
            function = _pointer(builder, address, ir.FunctionType(ir.IntType(bits), [_WORD] * len(values)))
            return _widened(builder, builder.call(function, values))

        return emit

    def direct(symbol: str, bits: int = 64) -> Emit:
        return lambda builder, *values: _widened(
            builder, builder.call(_declare(builder.module, symbol, len(values), bits), values)
        )

    def update(operation: str) -> Emit:
        return lambda builder, address, value: builder.atomic_rmw(
            operation, _pointer(builder, address), value, "acq_rel"
        )

    def compare_and_swap(builder: ir.IRBuilder, address: ir.Value, expected: ir.Value, value: ir.Value) -> ir.Value:
        outcome = builder.cmpxchg(_pointer(builder, address), expected, value, "acq_rel", "acquire")
        return builder.zext(builder.extract_value(outcome, 1), _WORD)

    def publish(builder: ir.IRBuilder, address: ir.Value, value: ir.Value) -> ir.Value:
        builder.store_atomic(value, _pointer(builder, address), "release", 8)
        return value

    def byte_at(builder: ir.IRBuilder, address: ir.Value) -> ir.Value:
        return builder.zext(builder.load(_pointer(builder, address, ir.IntType(8))), _WORD)

    def scratch(builder: ir.IRBuilder) -> ir.Value:
        return builder.ptrtoint(cgutils.alloca_once(builder, _FOUR_WORDS), _WORD)

    _define(
        language.at,
        lambda arguments: signature(_Pointer(arguments[0].typing_key), arguments[0], types.int64),
        lambda builder, kind, address: address,
    )
    _define(language.address_of, lambda arguments: signature(types.int64, *arguments), lambda builder, record: record)
    _define(language.scratch, lambda arguments: signature(_Pointer(FourWords)), scratch)
    _define(language.static, lambda arguments: signature(_Pointer(FourWords)), static)
    _define(language.byte_at, _of_integers, byte_at)
    _define(language.call, _of_integers, indirect(64))
    _define(language.call_for_int, _of_integers, indirect(32))
    _define(language.atomic_add, _of_integers, update("add"))
    _define(language.atomic_swap, _of_integers, update("xchg"))
    _define(language.compare_and_swap, _of_integers, compare_and_swap)
    _define(language.publish, _of_integers, publish)
    for function, (symbol, bits) in language.EXTERNAL.items():
        _define(function, _of_integers, direct(symbol, bits))
    for name, function in language.COMPILED.items():
        typer = functools.partial(lambda function, arguments: _signature_of(function), function)
        _define(function, typer, direct(f"arraykit_{name}"))


@functools.cache
def _teach_numba() -> None:
    _teach_records()
    _teach_primitives()


def _wrap(module: ir.Module, name: str, symbol: str, declared: Any) -> None:
    """Defines the C function ``arraykit_NAME``, of words, over Numba's function ``symbol``."""
    convention = cpu_target.target_context.call_conv
    inner = ir.Function(module, convention.get_function_type(declared.return_type, declared.args), symbol)
    inner_result, inner_error = (kind.pointee for kind in inner.ftype.args[:2])
    throws = name in language.THROWING
    outer = _declare(module, f"arraykit_{name}", len(declared.args) - throws)
    builder = ir.IRBuilder(outer.append_basic_block())
    result, error, throw = builder.alloca(inner_result), builder.alloca(inner_error), builder.alloca(_FOUR_WORDS)
    builder.store(_FOUR_WORDS(None), throw)
    builder.call(inner, [result, error, *outer.args, *[builder.ptrtoint(throw, _WORD)] * throws])
    if throws:
        words = builder.load(throw)
        function, *arguments = (builder.extract_value(words, index) for index in range(4))
        with builder.if_then(cgutils.is_not_null(builder, function)):
            builder.ret(builder.call(_pointer(builder, function, outer.ftype), arguments, tail="musttail"))
    builder.ret(_WORD(0) if declared.return_type == types.none else builder.load(result))


def build(machine: binding.TargetMachine) -> bytes:
    """The object file, in which each exported function is the C function ``arraykit_NAME``."""
    flags = compiler.Flags()
    flags.no_compile = flags.no_cpython_wrapper = flags.no_cfunc_wrapper = flags.no_rewrites = True
    flags.error_model = "numpy"
    wrappers = ir.Module()
    ir.GlobalVariable(wrappers, _FOUR_WORDS, _STATIC).initializer = _FOUR_WORDS(None)
    with global_compiler_lock:
        _teach_numba()
        texts = []
        for name, function in language.COMPILED.items():
            declared = _signature_of(function)
            contexts = cpu_target.typing_context, cpu_target.target_context
            result = compiler.compile_extra(*contexts, function, declared.args, declared.return_type, flags, {})
            texts.append(result.library.get_llvm_str())
            _wrap(wrappers, name, result.fndesc.llvm_func_name, declared)

        whole = binding.parse_assembly(texts[0])
        wrappers.triple, wrappers.data_layout = whole.triple, whole.data_layout
        for text in [*texts[1:], str(wrappers)]:
            whole.link_in(binding.parse_assembly(text))
        for value in [*whole.functions, *whole.global_variables]:
            if not value.is_declaration and value.name.removeprefix("arraykit_") not in language.EXPORTED:
                value.linkage = "internal"
        whole.verify()
        passes = binding.create_pass_builder(machine, binding.create_pipeline_tuning_options(speed_level=2))
        passes.getModulePassManager().run(whole, passes)
        return machine.emit_object(whole)
