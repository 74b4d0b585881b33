import ast
import collections
import importlib.metadata
import inspect
import json
import sys
import types
import warnings

import jax
import jax.numpy as jnp
import kinds
import numpy as np
import pytest
import treepack
from exact import assert_same
from treepack import jaxns as ours

HOMES = ["jaxns/internals/namedtuple_utils.py", "jaxns/utils.py"]


def installed(file, monkeypatch, keep):
    """A file of jaxns as a module, with only the statements to `keep`: the package's dependencies are absent."""
    source = ast.parse(importlib.metadata.distribution("jaxns").locate_file(file).read_text())
    source.body = [statement for statement in source.body if keep(statement)]
    module = types.ModuleType(file.removesuffix(".py").replace("/", "_"))
    monkeypatch.setitem(sys.modules, module.__name__, module)
    return module, lambda: exec(compile(source, file, "exec"), vars(module))  # noqa: S102


@pytest.fixture
def theirs(monkeypatch):
    module, run = installed(HOMES[0], monkeypatch, lambda _: True)
    run()
    saving, run = installed(HOMES[1], monkeypatch, lambda s: getattr(s, "name", None) in ours.__all__)
    vars(saving).update(
        {
            **vars(module),
            "json": json,
            "warnings": warnings,
            "NamedTuple": tuple,
            "NestedSamplerResults": tuple,
        }
    )
    run()
    return saving


@pytest.mark.parametrize(
    ("file", "count"), [("internals/tests/test_namedtuple_utils.py", 5), ("tests/test_utils.py", 1)]
)
def test_the_tests_of_jaxns_pass_on_our_functions(file, count, monkeypatch, tmp_path):
    def keep(statement):
        name = getattr(statement, "name", "")
        is_other_test = count == 1 and name.startswith("test") and name != "test_gh171"
        return not is_other_test and not (getattr(statement, "module", None) or "").startswith("jaxns")

    module, run = installed(f"jaxns/{file}", monkeypatch, keep)
    vars(module).update({name: getattr(ours, name) for name in ours.__all__})
    run()
    tests = [test for name, test in vars(module).items() if name.startswith("test_")]
    assert len(tests) == count
    for test in tests:
        test(*[tmp_path] * len(inspect.signature(test).parameters))


def test_the_arguments_are_the_same(theirs):
    for name in ours.__all__:
        own = inspect.signature(getattr(ours, name)).parameters.values()
        assert [p.name for p in own if p.kind != p.KEYWORD_ONLY] == list(
            inspect.signature(getattr(theirs, name)).parameters
        )


TREE = kinds.Pair(
    {
        "é": (1, 2.5, None, float("nan")),
        3: np.float64(1),
        "level": kinds.Level.HIGH,
        "d": collections.defaultdict(int, a=1),
    },
    [
        np.asfortranarray(np.ones((2, 3), ">i2")),
        jnp.ones(2, jnp.bfloat16),
        jnp.asarray(1.0),
        kinds.Pair(np.array("é")),
    ],
)


def test_the_results_and_the_files_are_the_same(theirs, tmp_path):
    node = theirs.serialise_namedtuple(TREE)
    assert_same(ours.serialise_namedtuple(TREE), node)
    assert_same(ours.deserialise_namedtuple(node), theirs.deserialise_namedtuple(node))
    for tree in (kinds.Outer.Inner(1), TREE):
        theirs.save_results(tree, str(tmp_path / "theirs.json"))
        ours.save_results(tree, str(tmp_path / "ours.json"))
        assert (tmp_path / "ours.json").read_bytes() == (tmp_path / "theirs.json").read_bytes()
    assert_same(ours.load_results(tmp_path / "theirs.json"), theirs.load_results(tmp_path / "ours.json"))


def test_other_names_and_roots(tmp_path):
    with pytest.warns(UserWarning, match="does not end with .json"):
        ours.save_results(kinds.Pair(1), str(tmp_path / "results.npz"))
    assert json.loads((tmp_path / "results.npz").read_text())["__class__"] == "kinds.Pair"
    with pytest.raises(ValueError, match="Expected NamedTuple"):
        ours.save_pytree({}, tmp_path / "a.json")


def test_where_it_differs():
    with pytest.warns(treepack.StandInWarning):
        found = ours.deserialise_namedtuple(
            node := {"type": "__namedtuple__", "__class__": "this.Zen", "__data__": {"a": 1}}
        )
    assert "this" not in sys.modules
    assert ours.serialise_namedtuple(found) == node
    with jax.enable_x64(True):
        wide = ours.serialise_namedtuple({"n": jnp.array([2**40 + 5])})
    with pytest.raises(treepack.Error, match="at /n: JAX would narrow"):
        ours.deserialise_namedtuple(wide)
    with pytest.raises(treepack.Error, match="at /0: .*mask"):
        ours.serialise_namedtuple([np.ma.array([1], mask=[1])])
