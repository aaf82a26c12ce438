"""The API reference is complete, and its examples run."""

import ast
import doctest
import inspect
import re
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import zfit_relkde as rk

REFERENCE = (Path(__file__).parents[2] / "docs/api.md").read_text(encoding="utf-8")
PUBLIC_NAMES = [name for name in rk.__all__ if not name.endswith("Warning")]
# These are documented with the calls that return them.
RESULT_TYPES = (rk.Derived, rk.PValue, rk.Significance, rk.TemplateEffects, rk.ToyStudy, rk.UpperLimit)
NOT_CONSTRUCTED_BY_USERS = (rk.PhaseSpace, rk.Density, rk.Estimator, rk.BaseEfficiency, rk.Map)
STORAGE_HOOKS = ("get_state", "from_state")


def iter_public_callables():
    objects = [getattr(rk, name) for name in PUBLIC_NAMES if name != "plot"]
    objects += [getattr(rk.plot, name) for name in rk.plot.__all__]
    objects.append(rk.RelativeKDE.with_bandwidth)  # inherited from an internal class
    for public_object in objects:
        if public_object in RESULT_TYPES:
            continue
        yield public_object
        for name, member in vars(public_object).items() if inspect.isclass(public_object) else ():
            is_public = name == "__call__" or not (name.startswith("_") or name in STORAGE_HOOKS)
            if is_public and inspect.isroutine(member):
                yield getattr(public_object, name)


def test_every_public_name_is_in_the_reference():
    assert set(PUBLIC_NAMES) == set(re.findall(r"::: zfit_relkde\.(\S+)", REFERENCE))


def test_docstrings_and_signatures_are_complete():
    for call in iter_public_callables():
        docstring = inspect.getdoc(call)
        assert ">>> " in docstring, call
        if call in NOT_CONSTRUCTED_BY_USERS:
            continue
        signature = inspect.signature(call.__init__ if inspect.isclass(call) else call)
        argument_lines = re.findall(r"^ +([\w, ]+):", docstring, re.MULTILINE)
        documented = {name for line in argument_lines for name in line.split(", ")}
        assert set(signature.parameters) - {"self", "extended", "norm", "name", "label"} <= documented, call
        assert "Returns:" in docstring or signature.return_annotation == "None", call
        assert not re.search(r"\bAny\b", str(signature)), call


@pytest.fixture(scope="module")
def preamble():
    """The variables that the reference defines for all examples."""
    source = re.search(r"```python\n(.*?)```", REFERENCE, re.DOTALL)[1]
    examples = [doctest.Example(ast.unparse(statement), "") for statement in ast.parse(source).body]
    test = doctest.DocTest(examples, {}, "", "", 0, "")
    assert not doctest.DocTestRunner().run(test, clear_globs=False).failed
    return test.globs


@pytest.mark.slow
@pytest.mark.xdist_group("examples")
@pytest.mark.parametrize("call", list(iter_public_callables()), ids=lambda call: call.__qualname__)
def test_docstring_examples_pass(call, preamble, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    test = doctest.DocTestParser().get_doctest(inspect.getdoc(call), preamble, call.__qualname__, None, 0)
    assert not doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(test).failed
    plt.close("all")
