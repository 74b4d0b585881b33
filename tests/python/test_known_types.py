import copy
import datetime as dt
import decimal
import fractions
import functools
import json
import pickle
import uuid
import zoneinfo

import equinox as eqx
import flax
import jax
import jax.numpy as jnp
import kinds
import numpy as np
import pytest
import treepack
from exact import again, assert_same
from formats import everywhere, through
from ml_collections import ConfigDict, FrozenConfigDict
from omegaconf import OmegaConf

VALUES = [
    dt.date(2026, 1, 2),
    dt.time(3, 4, 5, 6),
    dt.time(1, 30, tzinfo=dt.UTC, fold=1),
    dt.datetime.min,
    dt.datetime(2026, 1, 2, 3, 4, 5, 6, dt.timezone(dt.timedelta(hours=-3.5), "NST")),
    dt.datetime(2026, 10, 25, 2, 30, tzinfo=zoneinfo.ZoneInfo("Europe/Berlin"), fold=1),
    dt.timedelta(microseconds=-1),
    decimal.Decimal("1.100"),
    decimal.Decimal("-0E+99"),
    fractions.Fraction(-(10**30), 7),
    uuid.UUID(int=2**127 + 5),
    bytearray(b"\0\xff"),
    bytearray(),
    {dt.date(2026, 1, 2): {decimal.Decimal(1)}},
]


@everywhere
def test_everyday_values_come_back(way, tmp_path):
    for like in [None, VALUES]:
        assert repr(through(way, tmp_path, VALUES, like=like)) == repr(VALUES)


@pytest.mark.parametrize("protocol", range(6))
def test_everyday_values_come_from_pickles(protocol):
    file = pickle.dumps(VALUES, protocol)
    for like in [None, VALUES]:
        assert repr(treepack.loads(file, like=like)) == repr(pickle.loads(file))


def test_python_reads_our_pickle_of_them():
    assert repr(pickle.loads(treepack.dumps(VALUES, format="pickle"))) == repr(VALUES)


@pytest.mark.parametrize(
    ("name", "items"),
    [
        ("datetime.date", [2026, 2, 30]),
        ("datetime.date", [b"\x07\xea\x02\xff"]),
        ("datetime.date", [kinds.Eager(), 1, 1]),
        ("datetime.timedelta", [kinds.Eager()]),
        ("fractions.Fraction", ["1e999999999"]),
        ("fractions.Fraction", [1, 0]),
        ("zoneinfo.ZoneInfo", ["../../tree.json"]),
        ("uuid.UUID", ["no"]),
    ],
)
def test_content_that_does_not_suit_its_type_stays_a_stand_in(name, items):
    kinds.RAN.clear()
    node = json.loads(treepack.dumps(tuple(items))) | {"__class__": name}
    with pytest.warns(treepack.StandInWarning, match="does not suit it"):
        assert isinstance(treepack.loads(json.dumps(node)), treepack.StandIn)
    assert not kinds.RAN


def test_a_registration_of_a_known_type_wins(python):
    program = """
        import datetime, treepack
        before = treepack.dumps(datetime.date(2026, 1, 2))
        treepack.register(datetime.date, lambda date: {"text": str(date)}, lambda fields: fields["text"])
        print(repr(treepack.loads(treepack.dumps(datetime.date(2026, 1, 3)))), treepack.loads(before))
    """
    assert python(program) == "'2026-01-03' 2026-01-02"


def test_a_pickled_frozen_dict_is_rebuilt():
    params = flax.core.freeze({"layer": {"w": np.arange(3.0)}, "bias": 1})
    for like in [None, params]:
        found = treepack.loads(pickle.dumps(params), like=like)
        assert type(found) is type(params)
        assert_same(found["layer"].unfreeze(), {"w": np.arange(3.0)})
    assert_same(treepack.loads(pickle.dumps(params), like=params.unfreeze()), params.unfreeze())
    assert_same(treepack.loads(pickle.dumps(params), root="/0/layer"), {"w": np.arange(3.0)})


def hydra_config():
    config = OmegaConf.create(
        {
            "lr": 0.125,
            "model": {"rate": "${lr}", "sizes": [1, {"a": None}]},
            "seed": "???",
            3: kinds.Level.HIGH,
        }
    )
    OmegaConf.set_struct(config, True)
    return config


def assert_same_config(found, config):
    assert type(found) is type(config) and OmegaConf.is_struct(found)
    assert OmegaConf.to_container(found) == OmegaConf.to_container(config)


@everywhere
def test_an_omegaconf_keeps_its_interpolations_and_its_flags(way, tmp_path):
    for like in [None, OmegaConf.create({})]:
        assert_same_config(through(way, tmp_path, hydra_config(), like=like), hydra_config())


def test_a_pickled_omegaconf_is_rebuilt_and_so_is_a_part_of_one():
    config = hydra_config()
    for part in [config, config.model, config.model.sizes, config.model.sizes[1]]:
        for like in [None, part]:
            assert_same_config(treepack.loads(pickle.dumps(part), like=like), part)
    assert treepack.loads(pickle.dumps(config.model)).rate == again(config.model).rate == 0.125
    assert_same_config(pickle.loads(treepack.dumps(config, format="pickle")), config)


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_each_pickled_part_of_a_config_resolves_against_the_whole(protocol):
    optim = {"lr": 0.001, "max_lr": "${lr}", "same": "${optim.lr}", "steps": [{"n": "${data.n}"}]}
    config = OmegaConf.create({"lr": 0.1, "data": {"n": 1}, "optim": optim})
    OmegaConf.set_struct(config, True)
    changed = copy.deepcopy(config.optim)
    changed.lr = 7
    parts = [config.data, config.optim, config, config.optim.steps[0], changed, changed.steps]
    for saved in [parts, parts[::-1]]:
        file = pickle.dumps(saved, protocol)
        alone = [treepack.loads(file, root=f"/{n}") for n in range(len(saved))]
        for found, part in zip(treepack.loads(file) + alone, saved * 2, strict=True):
            assert_same_config(found, part)
            assert OmegaConf.to_container(found, resolve=True) == OmegaConf.to_container(part, resolve=True)


def test_many_parts_of_a_config_do_not_multiply_each_other():
    config = OmegaConf.create({"lr": 0.1} | {f"part{n}": {"rate": "${lr}"} for n in range(30)})
    assert treepack.loads(pickle.dumps(dict(config)))["part29"].rate == 0.1


def test_a_part_of_a_config_that_is_cut_from_its_root_is_a_stand_in():
    config = OmegaConf.create({"lr": 0.1, "optim": {"lr": 0.001, "max_lr": "${lr}"}})
    with pytest.warns(treepack.StandInWarning):
        found = treepack.loads(pickle.dumps(config), root="/_content/optim")
    assert isinstance(found, treepack.StandIn)


def test_escaped_text_in_a_part_of_a_config_stays_text():
    texts = [r"\${x}", r"a\\\${x}\b", r"\\${x} \${", "${text}", r"a\\b"]
    part = OmegaConf.create({"x": 5, "text": r"\${x}", "part": {"x": 7, "texts": texts}}).part
    for file in [treepack.dumps(part), treepack.dumps(part, format="pickle"), pickle.dumps(part)]:
        assert list(treepack.loads(file).texts) == list(part.texts)


def test_the_flags_inside_a_config_are_kept():
    def flags(model):
        parts = [model, model.sizes, model.sizes[1]]
        return [(OmegaConf.is_struct(part), OmegaConf.is_readonly(part)) for part in parts]

    config = hydra_config()
    OmegaConf.set_readonly(config.model, True)
    OmegaConf.set_struct(config.model.sizes[1], False)
    for dumps in [treepack.dumps, pickle.dumps]:
        assert flags(treepack.loads(dumps(config)).model) == flags(config.model)
        assert flags(treepack.loads(dumps(config.model))) == flags(config.model)
    with pytest.raises(treepack.Error, match="could not rebuild .* use another format"):
        treepack.dumps(config, format="pickle")


def test_a_load_runs_no_resolver():
    kinds.RAN.clear()
    OmegaConf.register_resolver("run", kinds.function, replace=True)
    config = OmegaConf.create({"part": {"a": "${run:}"}})
    for file in [treepack.dumps(config), pickle.dumps(config), pickle.dumps(config.part)]:
        assert "${run:}" in str(treepack.loads(file))
    assert not kinds.RAN


def test_a_config_dict_comes_back_from_our_files_and_from_pickles():
    config = ConfigDict({"lr": 0.5, "model": {"sizes": (1, 2), "dtype": jnp.bfloat16}, "names": ["a"]})
    config.rate = config.get_ref("lr")
    for saved in [config, FrozenConfigDict(config), ConfigDict(config).lock()]:
        for file in [treepack.dumps(saved), pickle.dumps(saved)]:
            found = treepack.loads(file)
            assert (type(found), type(found.model)) == (type(saved), type(saved.model))
            assert (found.to_dict(), found.is_locked) == (saved.to_dict(), saved.is_locked)


def test_a_reference_back_to_a_parent_is_inert():
    parent = kinds.Config(kinds.Config(0.5))
    parent.rate.layers = parent
    with pytest.warns(treepack.StandInWarning, match="a reference back to a kinds.Config"):
        found = treepack.loads(pickle.dumps(parent))
    assert found.rate.rate == 0.5 and isinstance(found.rate.layers, treepack.StandIn)


def mlp(seed, activation=jax.nn.relu):
    return eqx.nn.MLP(2, 2, 4, 1, activation, key=jax.random.key(seed))


@everywhere
def test_a_function_in_a_jax_node_is_taken_from_like(way, tmp_path):
    x = jnp.array([1.0, -2.0])
    for activation in [
        jax.nn.relu,
        jnp.tanh,
        lambda x: -x,
        functools.partial(jax.nn.gelu, approximate=False),
    ]:
        found = through(way, tmp_path, mlp(0, activation), like=mlp(1, activation))
        assert_same(found(x), mlp(0, activation)(x))


@pytest.mark.parametrize("slope", [float, jnp.float32])
def test_a_partial_with_other_arguments_is_warned_of(slope, recwarn):
    def leaky(value):
        return mlp(0, functools.partial(jax.nn.leaky_relu, negative_slope=slope(value)))

    again(leaky(0.2), like=leaky(0.2))
    assert not recwarn
    for like in [leaky(0.9), mlp(0, jax.nn.leaky_relu)]:
        with pytest.warns(UserWarning, match="/activation was saved with another value"):
            again(leaky(0.2), like=like)


def test_such_a_function_is_never_looked_up_and_must_have_the_same_name():
    with pytest.warns(treepack.StandInWarning, match="never looked up; pass `like=`"):
        assert isinstance(again(mlp(0)).activation, treepack.StandIn)
    with pytest.raises(treepack.Error, match=r"/activation: expected \S*tanh, found \S*relu"):
        again(mlp(0), like=mlp(0, jnp.tanh))
    with pytest.raises(treepack.Error, match="at /0: cannot save"):
        treepack.dumps([jax.nn.relu, mlp(0)])


@everywhere
def test_equinox_shares_a_weight(way, tmp_path):
    def tied(seed):
        return eqx.nn.Shared(mlp(seed, jnp.tanh).layers * 2, lambda p: p[2].weight, lambda p: p[0].weight)

    found = through(way, tmp_path, tied(0), like=tied(1))()
    assert found[2].weight is found[0].weight
    assert_same(found, tied(0)())
