"""Named parameters on one device, their files, and a CPU copy that keeps itself fresh.

- ``store``, ``paths``, ``variable``, ``initializers`` and ``cpu_copy`` have the public classes.
- ``table`` is the state that a store and its paths share, and ``cells`` the state behind each variable.
- ``loading`` checks named values and fills variables with them. ``torch_bridge`` shares memory with torch.
- ``files/`` reads and writes checkpoints, ``values/`` copies and checks arrays, and ``cloning/`` serves `WithCpuCopy`.

The pickle of a store names modules of this folder, so they must not move.
"""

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
