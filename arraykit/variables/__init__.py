"""Named parameters on one device, their files, and a CPU copy that keeps itself fresh."""

from arraykit.variables.cpu_copy import WithCpuCopy
from arraykit.variables.initializers import Const, Init, Kaiming, Orthogonal, Randn, Uniform
from arraykit.variables.loading import TensorNameNotFound
from arraykit.variables.paths import Entry, Path
from arraykit.variables.store import VarStore
from arraykit.variables.variable import Variable

__all__ = [
    "Const",
    "Entry",
    "Init",
    "Kaiming",
    "Orthogonal",
    "Path",
    "Randn",
    "TensorNameNotFound",
    "Uniform",
    "VarStore",
    "Variable",
    "WithCpuCopy",
]
