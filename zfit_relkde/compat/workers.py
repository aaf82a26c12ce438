"""What it takes to run zfit's models in other processes."""

from __future__ import annotations

import io
import weakref
from concurrent.futures import Executor
from typing import Any

import cloudpickle
import tensorflow as tf
from zfit.util.cache import FunctionCacheHolder


class _ModelPickler(cloudpickle.Pickler):
    def reducer_override(self, obj: Any) -> Any:
        # zfit's objects list their graphs and their dependents in these, and a worker needs neither.
        if isinstance(obj, weakref.WeakKeyDictionary | weakref.WeakValueDictionary | weakref.WeakSet):
            return type(obj), ()
        if isinstance(obj, weakref.ref):
            referent = obj()
            return weakref.ref, (set() if referent is None else referent,)  # the set dies on loading
        # A graph cannot be pickled, so the worker traces its own.
        if isinstance(obj, tf.types.experimental.PolymorphicFunction):
            return tf.function, (obj.python_function,)
        if isinstance(obj, FunctionCacheHolder):
            return object, ()

        reduction = super().reducer_override(obj)
        if isinstance(obj, type) and hasattr(obj, "_PARAMS") and reduction is not NotImplemented:
            # cloudpickle creates a class empty and fills it later, but zfit's ZPDF requires this member at once.
            _, _, _, initial_members, *_ = reduction[1]
            initial_members["_PARAMS"] = obj._PARAMS
        return reduction


def pickle_for_worker(value: object) -> bytes:
    """Return `value` for `pickle.loads`, with the functions and classes that it uses from the user's script.

    `zfit.dill` omits a function's globals, and cannot pickle a script's subclass of a PDF.
    """
    buffer = io.BytesIO()
    _ModelPickler(buffer).dump(value)
    return buffer.getvalue()


def is_forking(executor: Executor) -> bool:
    """Return whether `executor` forks its workers. Neither the standard library nor loky makes that public."""
    context = getattr(executor, "_mp_context", None) or getattr(executor, "_context", None)
    get_start_method = getattr(context, "get_start_method", None)
    return get_start_method is not None and get_start_method() == "fork"
