from google.protobuf.internal import containers as _containers
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class PipelineDef(_message.Message):
    __slots__ = ("num_threads", "batch_size", "device_id", "seed", "rocal_cpu", "prefetch_queue_depth", "operators", "pipe_outputs", "format_version", "settings", "output_ids", "checksum")
    NUM_THREADS_FIELD_NUMBER: _ClassVar[int]
    BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    DEVICE_ID_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    ROCAL_CPU_FIELD_NUMBER: _ClassVar[int]
    PREFETCH_QUEUE_DEPTH_FIELD_NUMBER: _ClassVar[int]
    OPERATORS_FIELD_NUMBER: _ClassVar[int]
    PIPE_OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    FORMAT_VERSION_FIELD_NUMBER: _ClassVar[int]
    SETTINGS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_IDS_FIELD_NUMBER: _ClassVar[int]
    CHECKSUM_FIELD_NUMBER: _ClassVar[int]
    num_threads: int
    batch_size: int
    device_id: int
    seed: int
    rocal_cpu: bool
    prefetch_queue_depth: int
    operators: _containers.RepeatedCompositeFieldContainer[OperatorDef]
    pipe_outputs: _containers.RepeatedCompositeFieldContainer[InputOutput]
    format_version: int
    settings: _containers.RepeatedCompositeFieldContainer[Arguments]
    output_ids: _containers.RepeatedScalarFieldContainer[int]
    checksum: int
    def __init__(self, num_threads: _Optional[int] = ..., batch_size: _Optional[int] = ..., device_id: _Optional[int] = ..., seed: _Optional[int] = ..., rocal_cpu: bool = ..., prefetch_queue_depth: _Optional[int] = ..., operators: _Optional[_Iterable[_Union[OperatorDef, _Mapping]]] = ..., pipe_outputs: _Optional[_Iterable[_Union[InputOutput, _Mapping]]] = ..., format_version: _Optional[int] = ..., settings: _Optional[_Iterable[_Union[Arguments, _Mapping]]] = ..., output_ids: _Optional[_Iterable[int]] = ..., checksum: _Optional[int] = ...) -> None: ...

class OperatorDef(_message.Message):
    __slots__ = ("name", "module_name", "args", "inputs", "outputs", "declaration", "id", "input_ids", "arguments")
    NAME_FIELD_NUMBER: _ClassVar[int]
    MODULE_NAME_FIELD_NUMBER: _ClassVar[int]
    ARGS_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUTS_FIELD_NUMBER: _ClassVar[int]
    DECLARATION_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    INPUT_IDS_FIELD_NUMBER: _ClassVar[int]
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    name: str
    module_name: str
    args: _containers.RepeatedCompositeFieldContainer[Arguments]
    inputs: _containers.RepeatedCompositeFieldContainer[InputOutput]
    outputs: _containers.RepeatedCompositeFieldContainer[InputOutput]
    declaration: str
    id: int
    input_ids: _containers.RepeatedScalarFieldContainer[int]
    arguments: _containers.RepeatedCompositeFieldContainer[Arguments]
    def __init__(self, name: _Optional[str] = ..., module_name: _Optional[str] = ..., args: _Optional[_Iterable[_Union[Arguments, _Mapping]]] = ..., inputs: _Optional[_Iterable[_Union[InputOutput, _Mapping]]] = ..., outputs: _Optional[_Iterable[_Union[InputOutput, _Mapping]]] = ..., declaration: _Optional[str] = ..., id: _Optional[int] = ..., input_ids: _Optional[_Iterable[int]] = ..., arguments: _Optional[_Iterable[_Union[Arguments, _Mapping]]] = ...) -> None: ...

class InputOutput(_message.Message):
    __slots__ = ("name", "is_argument_input", "device", "dtype", "layout", "color_format", "dims", "num_dims")
    NAME_FIELD_NUMBER: _ClassVar[int]
    IS_ARGUMENT_INPUT_FIELD_NUMBER: _ClassVar[int]
    DEVICE_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    LAYOUT_FIELD_NUMBER: _ClassVar[int]
    COLOR_FORMAT_FIELD_NUMBER: _ClassVar[int]
    DIMS_FIELD_NUMBER: _ClassVar[int]
    NUM_DIMS_FIELD_NUMBER: _ClassVar[int]
    name: str
    is_argument_input: bool
    device: int
    dtype: int
    layout: int
    color_format: int
    dims: _containers.RepeatedScalarFieldContainer[int]
    num_dims: int
    def __init__(self, name: _Optional[str] = ..., is_argument_input: bool = ..., device: _Optional[int] = ..., dtype: _Optional[int] = ..., layout: _Optional[int] = ..., color_format: _Optional[int] = ..., dims: _Optional[_Iterable[int]] = ..., num_dims: _Optional[int] = ...) -> None: ...

class Arguments(_message.Message):
    __slots__ = ("name", "type", "instance_name", "floats", "ints", "strings", "bools", "uints", "param", "enum_value", "is_vector", "float_vectors", "int_vectors", "string_vectors")
    NAME_FIELD_NUMBER: _ClassVar[int]
    TYPE_FIELD_NUMBER: _ClassVar[int]
    INSTANCE_NAME_FIELD_NUMBER: _ClassVar[int]
    FLOATS_FIELD_NUMBER: _ClassVar[int]
    INTS_FIELD_NUMBER: _ClassVar[int]
    STRINGS_FIELD_NUMBER: _ClassVar[int]
    BOOLS_FIELD_NUMBER: _ClassVar[int]
    UINTS_FIELD_NUMBER: _ClassVar[int]
    PARAM_FIELD_NUMBER: _ClassVar[int]
    ENUM_VALUE_FIELD_NUMBER: _ClassVar[int]
    IS_VECTOR_FIELD_NUMBER: _ClassVar[int]
    FLOAT_VECTORS_FIELD_NUMBER: _ClassVar[int]
    INT_VECTORS_FIELD_NUMBER: _ClassVar[int]
    STRING_VECTORS_FIELD_NUMBER: _ClassVar[int]
    name: str
    type: str
    instance_name: str
    floats: _containers.RepeatedScalarFieldContainer[float]
    ints: _containers.RepeatedScalarFieldContainer[int]
    strings: _containers.RepeatedScalarFieldContainer[str]
    bools: _containers.RepeatedScalarFieldContainer[bool]
    uints: _containers.RepeatedScalarFieldContainer[int]
    param: Parameter
    enum_value: EnumType
    is_vector: bool
    float_vectors: _containers.RepeatedCompositeFieldContainer[FloatVector]
    int_vectors: _containers.RepeatedCompositeFieldContainer[IntVector]
    string_vectors: _containers.RepeatedCompositeFieldContainer[StringVector]
    def __init__(self, name: _Optional[str] = ..., type: _Optional[str] = ..., instance_name: _Optional[str] = ..., floats: _Optional[_Iterable[float]] = ..., ints: _Optional[_Iterable[int]] = ..., strings: _Optional[_Iterable[str]] = ..., bools: _Optional[_Iterable[bool]] = ..., uints: _Optional[_Iterable[int]] = ..., param: _Optional[_Union[Parameter, _Mapping]] = ..., enum_value: _Optional[_Union[EnumType, _Mapping]] = ..., is_vector: bool = ..., float_vectors: _Optional[_Iterable[_Union[FloatVector, _Mapping]]] = ..., int_vectors: _Optional[_Iterable[_Union[IntVector, _Mapping]]] = ..., string_vectors: _Optional[_Iterable[_Union[StringVector, _Mapping]]] = ...) -> None: ...

class Parameter(_message.Message):
    __slots__ = ("param_type", "param_val_float", "param_val_int", "frequency", "size", "id", "operation", "operands")
    PARAM_TYPE_FIELD_NUMBER: _ClassVar[int]
    PARAM_VAL_FLOAT_FIELD_NUMBER: _ClassVar[int]
    PARAM_VAL_INT_FIELD_NUMBER: _ClassVar[int]
    FREQUENCY_FIELD_NUMBER: _ClassVar[int]
    SIZE_FIELD_NUMBER: _ClassVar[int]
    ID_FIELD_NUMBER: _ClassVar[int]
    OPERATION_FIELD_NUMBER: _ClassVar[int]
    OPERANDS_FIELD_NUMBER: _ClassVar[int]
    param_type: int
    param_val_float: _containers.RepeatedScalarFieldContainer[float]
    param_val_int: _containers.RepeatedScalarFieldContainer[int]
    frequency: _containers.RepeatedScalarFieldContainer[float]
    size: int
    id: int
    operation: str
    operands: _containers.RepeatedCompositeFieldContainer[Arguments]
    def __init__(self, param_type: _Optional[int] = ..., param_val_float: _Optional[_Iterable[float]] = ..., param_val_int: _Optional[_Iterable[int]] = ..., frequency: _Optional[_Iterable[float]] = ..., size: _Optional[int] = ..., id: _Optional[int] = ..., operation: _Optional[str] = ..., operands: _Optional[_Iterable[_Union[Arguments, _Mapping]]] = ...) -> None: ...

class EnumType(_message.Message):
    __slots__ = ("name", "value")
    NAME_FIELD_NUMBER: _ClassVar[int]
    VALUE_FIELD_NUMBER: _ClassVar[int]
    name: str
    value: int
    def __init__(self, name: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...

class FloatVector(_message.Message):
    __slots__ = ("values",)
    VALUES_FIELD_NUMBER: _ClassVar[int]
    values: _containers.RepeatedScalarFieldContainer[float]
    def __init__(self, values: _Optional[_Iterable[float]] = ...) -> None: ...

class IntVector(_message.Message):
    __slots__ = ("values",)
    VALUES_FIELD_NUMBER: _ClassVar[int]
    values: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, values: _Optional[_Iterable[int]] = ...) -> None: ...

class StringVector(_message.Message):
    __slots__ = ("values",)
    VALUES_FIELD_NUMBER: _ClassVar[int]
    values: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, values: _Optional[_Iterable[str]] = ...) -> None: ...

class Checkpoint(_message.Message):
    __slots__ = ("pipeline_signature", "batch_size", "format_version", "epoch", "dealt", "step", "seed", "shard_id", "num_shards", "constants", "graph", "sample_count", "data_digest", "used", "deal", "shared_seed", "filler", "own_seed", "checksum")
    class ConstantsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: int
        value: float
        def __init__(self, key: _Optional[int] = ..., value: _Optional[float] = ...) -> None: ...
    PIPELINE_SIGNATURE_FIELD_NUMBER: _ClassVar[int]
    BATCH_SIZE_FIELD_NUMBER: _ClassVar[int]
    FORMAT_VERSION_FIELD_NUMBER: _ClassVar[int]
    EPOCH_FIELD_NUMBER: _ClassVar[int]
    DEALT_FIELD_NUMBER: _ClassVar[int]
    STEP_FIELD_NUMBER: _ClassVar[int]
    SEED_FIELD_NUMBER: _ClassVar[int]
    SHARD_ID_FIELD_NUMBER: _ClassVar[int]
    NUM_SHARDS_FIELD_NUMBER: _ClassVar[int]
    CONSTANTS_FIELD_NUMBER: _ClassVar[int]
    GRAPH_FIELD_NUMBER: _ClassVar[int]
    SAMPLE_COUNT_FIELD_NUMBER: _ClassVar[int]
    DATA_DIGEST_FIELD_NUMBER: _ClassVar[int]
    USED_FIELD_NUMBER: _ClassVar[int]
    DEAL_FIELD_NUMBER: _ClassVar[int]
    SHARED_SEED_FIELD_NUMBER: _ClassVar[int]
    FILLER_FIELD_NUMBER: _ClassVar[int]
    OWN_SEED_FIELD_NUMBER: _ClassVar[int]
    CHECKSUM_FIELD_NUMBER: _ClassVar[int]
    pipeline_signature: int
    batch_size: int
    format_version: int
    epoch: int
    dealt: int
    step: int
    seed: int
    shard_id: int
    num_shards: int
    constants: _containers.ScalarMap[int, float]
    graph: _containers.RepeatedScalarFieldContainer[str]
    sample_count: int
    data_digest: bytes
    used: int
    deal: str
    shared_seed: int
    filler: bool
    own_seed: int
    checksum: int
    def __init__(self, pipeline_signature: _Optional[int] = ..., batch_size: _Optional[int] = ..., format_version: _Optional[int] = ..., epoch: _Optional[int] = ..., dealt: _Optional[int] = ..., step: _Optional[int] = ..., seed: _Optional[int] = ..., shard_id: _Optional[int] = ..., num_shards: _Optional[int] = ..., constants: _Optional[_Mapping[int, float]] = ..., graph: _Optional[_Iterable[str]] = ..., sample_count: _Optional[int] = ..., data_digest: _Optional[bytes] = ..., used: _Optional[int] = ..., deal: _Optional[str] = ..., shared_seed: _Optional[int] = ..., filler: bool = ..., own_seed: _Optional[int] = ..., checksum: _Optional[int] = ...) -> None: ...

class TransformFile(_message.Message):
    __slots__ = ("format_version", "transform", "checksum")
    FORMAT_VERSION_FIELD_NUMBER: _ClassVar[int]
    TRANSFORM_FIELD_NUMBER: _ClassVar[int]
    CHECKSUM_FIELD_NUMBER: _ClassVar[int]
    format_version: int
    transform: TransformDef
    checksum: int
    def __init__(self, format_version: _Optional[int] = ..., transform: _Optional[_Union[TransformDef, _Mapping]] = ..., checksum: _Optional[int] = ...) -> None: ...

class TransformDef(_message.Message):
    __slots__ = ("name", "arguments")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ARGUMENTS_FIELD_NUMBER: _ClassVar[int]
    name: str
    arguments: _containers.RepeatedCompositeFieldContainer[Value]
    def __init__(self, name: _Optional[str] = ..., arguments: _Optional[_Iterable[_Union[Value, _Mapping]]] = ...) -> None: ...

class Value(_message.Message):
    __slots__ = ("key", "flag", "integer", "number", "text", "sequence", "mapping", "transform", "array", "function")
    KEY_FIELD_NUMBER: _ClassVar[int]
    FLAG_FIELD_NUMBER: _ClassVar[int]
    INTEGER_FIELD_NUMBER: _ClassVar[int]
    NUMBER_FIELD_NUMBER: _ClassVar[int]
    TEXT_FIELD_NUMBER: _ClassVar[int]
    SEQUENCE_FIELD_NUMBER: _ClassVar[int]
    MAPPING_FIELD_NUMBER: _ClassVar[int]
    TRANSFORM_FIELD_NUMBER: _ClassVar[int]
    ARRAY_FIELD_NUMBER: _ClassVar[int]
    FUNCTION_FIELD_NUMBER: _ClassVar[int]
    key: str
    flag: bool
    integer: int
    number: float
    text: str
    sequence: Values
    mapping: Values
    transform: TransformDef
    array: NumberArray
    function: str
    def __init__(self, key: _Optional[str] = ..., flag: bool = ..., integer: _Optional[int] = ..., number: _Optional[float] = ..., text: _Optional[str] = ..., sequence: _Optional[_Union[Values, _Mapping]] = ..., mapping: _Optional[_Union[Values, _Mapping]] = ..., transform: _Optional[_Union[TransformDef, _Mapping]] = ..., array: _Optional[_Union[NumberArray, _Mapping]] = ..., function: _Optional[str] = ...) -> None: ...

class Values(_message.Message):
    __slots__ = ("items",)
    ITEMS_FIELD_NUMBER: _ClassVar[int]
    items: _containers.RepeatedCompositeFieldContainer[Value]
    def __init__(self, items: _Optional[_Iterable[_Union[Value, _Mapping]]] = ...) -> None: ...

class NumberArray(_message.Message):
    __slots__ = ("dtype", "shape", "data")
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SHAPE_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    dtype: str
    shape: _containers.RepeatedScalarFieldContainer[int]
    data: bytes
    def __init__(self, dtype: _Optional[str] = ..., shape: _Optional[_Iterable[int]] = ..., data: _Optional[bytes] = ...) -> None: ...
