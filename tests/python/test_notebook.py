import dataclasses
import html.parser

import numpy as np
import pytest
import treepack
from treepack import _engine
from treepack._encode import Encoder


@dataclasses.dataclass
class State:
    weights: dict


class Page(html.parser.HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.text = set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.text += data


def view(tree):
    return _engine.html(Encoder(allow_pickle=False, dialect="native", format=None).tree(tree, None))


@pytest.fixture
def shown(tmp_path, monkeypatch):
    """The HTML that IPython shows for a value, if any."""
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    shells = pytest.importorskip("IPython.core.interactiveshell").InteractiveShell
    formatter = shells.instance().display_formatter
    formatter.active_types = formatter.format_types
    yield lambda value: formatter.format(value)[0].get("text/html")
    shells.clear_instance()


def test_names_and_values_stay_text():
    name = "<img src=x onerror='a'>&amp;\"</summary>"
    page = Page(view({name: {name: name, "b": np.ones(2)}, "c": 1}))
    assert page.tags == {"div", "details", "summary", "b", "i"}
    assert page.text.count("<img src=x onerror='a'>&amp;") == 3


def test_a_huge_tree_has_a_small_view_that_reaches_its_end():
    wide = {chr(0x4E00 + n) * 150: n for n in range(300)}
    source = view(
        {"wide": {f"{chr(0x4E00 + n)}": wide for n in range(30)}, "list": list(range(9999)), "last": 1}
    )
    assert len(source) < 200_000
    assert all(words in Page(source).text for words in ("more", "9999 values", "last 1"))


def test_ipython_shows_an_opened_tree_without_reading_it(shown, tmp_path):
    weights = {f"h.{n}.w": np.full(999, 7, "u1") for n in range(4)}
    for tree in ({"model": weights}, [weights], State(weights)):
        treepack.save(path := tmp_path / "a.safetensors", tree)
        path.write_bytes(path.read_bytes().replace(bytes([7] * 999), bytes(999)))
        opened = treepack.open(path)
        assert type(opened) is type(tree)
        assert "h.{0..3}.w 4 x uint8[999] 3.90 KiB, 3,996 parameters" in Page(shown(opened)).text
    assert "h.{0..3}.w" in shown(opened.weights)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_other_objects_show_as_before(shown, tmp_path):
    class Own(dict):
        def _repr_html_(self):
            return "its own"

    import IPython

    formatter = IPython.get_ipython().display_formatter.formatters["text/html"]
    formatter.for_type(list, lambda _: "a list")
    treepack.save(tmp_path / "a.npz", {"w": np.ones(2)})
    opened = treepack.open(tmp_path / "a.npz") | treepack.open(tmp_path / "a.npz")
    loop = {}
    loop["loop"] = loop
    others = [{"w": np.ones(2)}, loop, (1,), Own(), Own(opened), [1], opened | {"file": iter(())}]
    assert list(map(shown, others)) == [None, None, None, "its own", "its own", "a list", None]
    formatter.for_type(object, lambda _: "anything")
    assert shown({}) == "anything" and "float64[2]" in shown(opened)
