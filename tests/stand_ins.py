"""Empty stand-ins for packages, which let a module that imports one be read without it. They compute nothing."""

import functools
import sys
import types
from importlib.machinery import ModuleSpec
from unittest import mock


class _AnyClass(type):
    """A class that has every attribute, and so serves as a base class, in an annotation or as a constant."""

    def __getattr__(cls, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return _AnyClass(name, (), {})

    def __getitem__(cls, parameters):
        return cls


class _Finder:
    def __init__(self, packages):
        self._packages = packages

    def find_spec(self, name, path, target=None):
        return ModuleSpec(name, self, is_package=True) if name.partition(".")[0] in self._packages else None

    def create_module(self, spec):
        return types.ModuleType(spec.name)

    def exec_module(self, module):
        module.__getattr__ = lambda name: getattr(_AnyClass(module.__name__, (), {}), name)


def replace(*packages):
    """From now on, this process imports a stand-in for each of these packages and for any module inside them."""
    sys.meta_path.insert(0, _Finder(packages))


def replace_hypothesis():
    """Makes property tests skip, and lets the other tests of their modules run."""
    import pytest  # here, since the manual's site uses this module without pytest

    def skip(*arguments, **keywords):
        pytest.skip("needs hypothesis")

    def skipped(test):
        """The mark serves a test, and the body a function that a test calls."""
        return pytest.mark.skip("needs hypothesis")(functools.wraps(test)(lambda *_, **__: skip()))

    hypothesis = mock.MagicMock()
    hypothesis.given.return_value = skipped
    hypothesis.example.return_value = hypothesis.settings.return_value = lambda test: test
    hypothesis.stateful.RuleBasedStateMachine = object
    hypothesis.stateful.run_state_machine_as_test = skip
    for name in ("", ".strategies", ".stateful", ".extra", ".extra.numpy"):
        sys.modules[f"hypothesis{name}"] = functools.reduce(getattr, name.split(".")[1:], hypothesis)
