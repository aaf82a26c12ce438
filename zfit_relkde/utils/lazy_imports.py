"""Access to libraries that are optional or slow to import, without importing them until they are used."""

from __future__ import annotations

import contextlib
import importlib
import sys
from typing import Any

import numpy as np

_NUMPY_TYPES = (np.ndarray, np.generic, float)


class _LazyTensorFlow:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        importlib.import_module("zfit")  # zfit configures TensorFlow, so it must be imported first
        attribute = getattr(importlib.import_module("tensorflow"), name)
        setattr(self, name, attribute)
        return attribute


tf: Any = _LazyTensorFlow()
"""A proxy that imports TensorFlow on the first attribute access."""


def is_tensor(value: object) -> bool:
    """Return whether `value` is a tensor, without importing TensorFlow."""
    if isinstance(value, _NUMPY_TYPES):  # TensorFlow's test takes longer than an operation on a small array
        return False
    return hasattr(sys.modules.get("tensorflow"), "is_tensor") and sys.modules["tensorflow"].is_tensor(value)


def is_instance(value: object, module_name: str, *class_names: str) -> bool:
    """Return whether `value` is an instance of one of the named classes. False if their module is not imported."""
    module = sys.modules.get(module_name)
    return isinstance(value, tuple(getattr(module, name, ()) for name in class_names))


def enter_eager_scope() -> contextlib.AbstractContextManager[Any]:
    """Return a context in which TensorFlow executes eagerly, even while a graph is traced."""
    return tf.init_scope() if "tensorflow" in sys.modules else contextlib.nullcontext()


def import_optional_module(name: str, extra: str) -> Any:
    """Return the module `name`, or raise an ImportError that names the `extra` of this package that installs it."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(f"This feature needs {name}. Install it with: pip install 'zfit_relkde[{extra}]'") from error
