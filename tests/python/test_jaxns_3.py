"""The results of jaxns 3, pickled and as JSON."""

import json
from pathlib import Path

import numpy as np
import pytest
import treepack
from exact import assert_same

FIXTURES = Path(__file__).parents[1] / "fixtures/other_tools"
JAXNS_3 = Path(__file__).parents[2] / ".oracles/jaxns3"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("layout", [{}, {"indent": 2}, {"indent": 4, "sort_keys": True}])
def test_json_in_any_layout_has_its_arrays_under_their_names(layout):
    text = json.dumps(json.loads((FIXTURES / "jaxns.json").read_text()), **layout)
    assert_same(treepack.loads(text, root="/U0/_dict/slope"), np.arange(6, dtype="f4").reshape(2, 3))


def test_such_a_dict_that_we_saved_comes_back_as_it_was():
    plain = json.loads((FIXTURES / "jaxns.json").read_text())
    assert treepack.loads(treepack.dumps(plain)) == plain
    assert treepack.load(FIXTURES / "jaxns.json", flat=True) == plain
    assert treepack.loads(json.dumps(plain | {"note": 1})) == plain | {"note": 1}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("key", ["treedef", "bytes"])
def test_base64_of_a_wrong_length_is_damage(key):
    plain = json.loads((FIXTURES / "jaxns.json").read_text())
    holder = plain if key == "treedef" else plain["leaves"][0]
    holder[key] = holder[key][:5]
    with pytest.raises(treepack.Error, match="not base64: it has 5 symbols"):
        treepack.loads(json.dumps(plain))


@pytest.mark.long
def test_the_results_of_a_run_load_as_working_objects(python):
    if not JAXNS_3.is_dir():
        pytest.skip("jaxns 3 is not installed")
    program = """
        import json, pickle, warnings, jax, numpy as np, treepack
        from jaxns.core import NestedSampler
        from jaxns.model import Model
        from jaxns.priors import Prior
        from tensorflow_probability.substrates.jax import distributions
        from exact import assert_same

        def prior_model(seen):
            return -((Prior(distributions.Normal(0.0, 1.0), name="slope").realise() - seen) ** 2).sum()

        state = NestedSampler(model=Model(prior_model=prior_model)).run(key=jax.random.PRNGKey(6), args=(jax.numpy.ones(2),))
        results = state.to_result().trim()
        warnings.simplefilter("error", treepack.StandInWarning)

        def check(found, wanted):
            assert jax.tree.structure(found) == jax.tree.structure(wanted)
            assert_same(*([np.asarray(leaf) for leaf in jax.tree.leaves(tree)] for tree in (found, wanted)))

        for tree in (state, results):
            tree.save("a.pkl")
            json.dump(tree.to_json(), open("a.json", "w"))
            treepack.save("ours.npz", tree)
            for file in ("a.pkl", "a.json", "ours.npz"):
                check(treepack.load(file, like=jax.tree.map(jax.numpy.zeros_like, tree)), tree)
        for file in ("a.pkl", "a.json", "ours.npz"):
            check(found := treepack.load(file), results)
            found.summary()
            assert found.X_samples["slope"].shape == results.log_L.shape
            treepack.save("again.pkl", treepack.open(file))
            check(pickle.load(open("again.pkl", "rb")), results)
    """
    python(program, path=[JAXNS_3])
