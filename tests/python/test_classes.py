import collections
import copy
import copyreg
import dataclasses
import json
import pickle
import sys
import types

import cloudpickle
import kinds
import numpy as np
import pytest
import treepack
from exact import again, assert_same


def record(name, hint=None, **fields):
    return json.dumps(
        {"type": "__namedtuple__", "__class__": name, "__data__": fields} | ({"__as__": hint} if hint else {})
    )


@pytest.fixture
def ran():
    kinds.RAN.clear()
    return kinds.RAN


@pytest.fixture
def package(tmp_path, monkeypatch):
    (tmp_path / "unseen").mkdir()
    (tmp_path / "unseen/__init__.py").write_text(
        "import collections\nState = collections.namedtuple('State', 'count')"
    )
    (tmp_path / "unseen/tool.py").write_text("raise SystemExit('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("unseen", None)


def test_classes_are_rebuilt_with_none_of_their_code(ran):
    tree = [kinds.Watched(1, 2), kinds.Derived(3)]
    ran.clear()
    found = again(tree)
    assert ran == []
    assert_same(found, tree)
    assert found[1].area == 9


@pytest.mark.parametrize(
    "name", ["kinds.Opaque", "kinds.function", "kinds.Finalised", "os.system", "builtins.eval", "", "."]
)
def test_no_name_is_called(name, ran):
    nodes = [record(name, hint, value=1) for hint in (None, "object", "pytree")]
    nodes.append(json.dumps({"type": "__tuple__", "__class__": name, "__data__": [1]}))
    nodes.append(json.dumps({"type": "__callable__", "__name__": name, "__data__": None}))
    for node in nodes:
        with pytest.warns(treepack.StandInWarning):
            found = treepack.loads(node)
        assert isinstance(found, treepack.StandIn)
        assert not callable(found)
        assert json.loads(treepack.dumps(found)) == json.loads(node)
    assert ran == []


def test_a_lazy_module_is_not_asked(monkeypatch):
    lazy = types.ModuleType("lazy")
    lazy.__getattr__ = lambda name: pytest.fail(name) if name == "State" else getattr(types, "no" + name)
    monkeypatch.setitem(sys.modules, "lazy", lazy)
    with pytest.warns(treepack.StandInWarning):
        assert treepack.loads(record("lazy.State", a=1)).a == 1


def test_an_unknown_class_is_a_stand_in_and_the_warning_names_the_import(package):
    with pytest.warns(treepack.StandInWarning, match="add `import unseen`") as caught:
        first, second = treepack.loads(
            f"[{record('unseen.State', count=1)}, {record('unseen.State', count=2)}]"
        )
    assert "unseen" not in sys.modules
    assert [warning.filename for warning in caught] == [__file__]
    assert (type(first).__name__, first._fields, first.count, tuple(first)) == ("State", ("count",), 1, (1,))
    assert first._replace(count=2) == second == pickle.loads(pickle.dumps(second)) == copy.deepcopy(second)


def test_only_the_listed_modules_are_imported(package):
    assert (
        type(treepack.loads(record("unseen.State", count=1), allow_import=["unseen"]))
        is sys.modules["unseen"].State
    )
    with pytest.warns(treepack.StandInWarning, match="import unseen.tool"):
        treepack.loads(record("unseen.tool.Thing"), allow_import=["unseen"])


def test_a_class_that_has_changed():
    with pytest.warns(UserWarning, match="saved without layers"):
        assert treepack.loads(record("kinds.Config", "object", rate=1)) == kinds.Config(1, 2)
    assert treepack.loads(record("kinds.Pair", second=2, first=1)) == kinds.Pair(1, 2)
    for name, fields in [
        ("Pair", {"first": 1, "third": 3}),
        ("Config", {"lr": 1}),
        ("Frozen", {"value": 1, "more": 2}),
    ]:
        with pytest.warns(treepack.StandInWarning, match="field"):
            assert treepack.loads(record(f"kinds.{name}", **fields))._asdict() == fields


def test_an_enum_goes_by_name_when_its_values_move():
    assert treepack.loads(treepack.dumps(kinds.Level.HIGH).replace(b"9", b"1")) is kinds.Level.HIGH


def test_a_registered_type_and_its_old_name():
    class Box:
        def __init__(self, array):
            self.array = array

    treepack.register(Box, vars, lambda fields: Box(fields["old"]), name="boxes.Old")
    treepack.register(Box, vars, lambda fields: Box(fields["array"] + 0), name="boxes.Box")
    box = Box(np.arange(3))
    assert_same(again([box])[0].array, box.array)
    assert_same(again(box, like=Box(np.zeros(3, int))).array, box.array)
    assert treepack.loads(record("boxes.Old", old=1)).array == 1
    with pytest.raises(treepack.Error, match="at /0: cannot rebuild.*KeyError"):
        treepack.loads(f"[{record('boxes.Box')}]")


def test_pickles_need_leave_on_both_sides(ran):
    scale = 3
    saved = treepack.dumps({"f": lambda x: x * scale, "n": 1}, allow_pickle=True)
    assert treepack.loads(saved, allow_pickle=True)["f"](2) == 6
    with pytest.raises(treepack.Error, match="at /f: this is a pickle"):
        treepack.loads(saved)
    assert treepack.loads(saved, select="/n") == {"n": 1}


def test_a_pickled_dataclass_keeps_its_sentinels_in_another_process(python, tmp_path):
    @dataclasses.dataclass
    class Local:
        needed: int
        _: dataclasses.KW_ONLY
        items: list = dataclasses.field(default_factory=list)

    tables = dict(copyreg.dispatch_table), dict(cloudpickle.Pickler.dispatch_table)
    treepack.save(tmp_path / "a.json", [Local(1), dataclasses.MISSING], allow_pickle=True)
    assert tables == (dict(copyreg.dispatch_table), dict(cloudpickle.Pickler.dispatch_table))
    program = """
        import dataclasses as d, treepack
        local, missing = treepack.load("a.json", allow_pickle=True)
        print(missing is d.MISSING, d.fields(local)[0].default is d.MISSING, d.asdict(type(local)(2)))
    """
    assert python(program) == "True True {'needed': 2, 'items': []}"


def test_a_missing_cloudpickle_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "cloudpickle", None)
    assert treepack.loads(treepack.dumps([1], allow_pickle=True)) == [1]
    with pytest.raises(treepack.Error, match="at /0: .*pip install cloudpickle"):
        treepack.dumps([lambda: 0], allow_pickle=True)


def test_a_pickle_file_is_read_as_data(ran):
    tree = [
        kinds.Pair(np.ones(2), 1),
        kinds.Config(1),
        kinds.Frozen(2),
        kinds.Colour.RED,
        np.ma.array([1], mask=[1]),
    ]
    assert_same(treepack.loads(pickle.dumps(tree)), tree)
    assert_same(pickle.loads(treepack.dumps(tree, format="pickle")), tree)
    saved = pickle.dumps(kinds.Opaque(5))
    ran.clear()
    with pytest.warns(treepack.StandInWarning):
        assert treepack.loads(saved, allow_pickle=True).value == 5
    assert ran == []


def items(name, *values, hint=None):
    named = {key: text for key, text in {"__class__": name, "__as__": hint}.items() if text}
    return {"type": "__tuple__", **named, "__data__": values}


EAGER = {"type": "__namedtuple__", "__class__": "kinds.Eager", "__as__": "object", "__data__": {}}


@pytest.mark.parametrize(
    "node",
    [
        items("numpy.matrix", EAGER, hint="view"),
        items("builtins.range", EAGER, 2, 1),
        items("pathlib.PurePosixPath", EAGER),
        items("torch.Size", items(None, EAGER)),
        items(None, EAGER, hint="set"),
        items("collections.deque", [], EAGER),
        json.loads(record("collections.defaultdict", "object", __args__=EAGER)),
        json.loads(record("collections.defaultdict", "object", __items__=EAGER)),
        json.loads(record("numpy.ma.MaskedArray", data=EAGER, mask=None)),
    ],
)
def test_a_built_in_type_is_not_made_to_call_a_method(node, ran):
    with pytest.warns(treepack.StandInWarning):
        treepack.loads(json.dumps(node))
    assert ran == []


def test_a_key_is_hashed_only_by_generated_code(ran):
    assert_same(again({kinds.Frozen(1): 2}), {kinds.Frozen(1): 2})
    saved = treepack.dumps({kinds.Eager(): 1})
    ran.clear()
    with pytest.warns(treepack.StandInWarning, match="hashing one would run its code"):
        treepack.loads(saved)
    assert ran == []


def test_empty_containers_come_back_from_a_pickle():
    tree = [
        collections.deque(),
        collections.deque(maxlen=3),
        collections.defaultdict(),
        collections.defaultdict(int),
    ]
    found = treepack.loads(pickle.dumps(tree))
    assert_same(found, tree)
    assert (found[1].maxlen, found[3].default_factory) == (3, int)


@pytest.mark.parametrize(
    ("format", "value"),
    [
        ("pickle", kinds.Colour.PLANET),
        ("pickle", np.array(["a"], "T")),
        ("npy", np.array(["a"], "T")),
        ("npy", b"bytes"),
        ("npy", 1j),
        ("json", np.rec.array([(1,)], "i4,")[0]),
    ],
)
def test_what_a_format_would_change_is_refused(format, value):
    with pytest.raises(treepack.Error):
        treepack.dumps(value, format=format)


def test_a_local_class_is_pickled_without_its_fields():
    @dataclasses.dataclass
    class Local:
        weights: object

    saved = treepack.dumps(Local(np.ones(2)), allow_pickle=True)
    assert_same(treepack.loads(saved, allow_pickle=True), Local(np.ones(2)))
    assert_same(treepack.loads(saved, like=Local(np.zeros(2))), Local(np.ones(2)))
    with pytest.raises(treepack.Error, match=r"/weights: expected float64\[3\]"):
        treepack.loads(saved, like=Local(np.zeros(3)), allow_pickle=True)
