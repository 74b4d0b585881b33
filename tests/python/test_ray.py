import gzip
import inspect

import local_ray
import numpy as np
import pytest
import s3_server
import treepack

pytestmark = pytest.mark.long
ray = pytest.importorskip("ray")
ours = pytest.importorskip("treepack.ray")
Partitioning = pytest.importorskip("ray.data.datasource").Partitioning


@pytest.fixture(scope="module", autouse=True)
def cluster():
    with local_ray.running(object_store_memory=200 << 20):
        ray.data.DataContext.get_current().execution_options.preserve_order = True
        yield


def blocks(dataset):
    return ray.get(dataset.to_arrow_refs())


def test_the_arguments_are_those_of_rays_own():
    mine, theirs = (inspect.signature(read).parameters for read in (ours.read_numpy, ray.data.read_numpy))
    assert list(mine) == list(theirs)
    assert [name for name in mine if mine[name].default != theirs[name].default] == ["file_extensions"]


@pytest.mark.parametrize(
    "array",
    [
        np.arange(6),
        np.ones((3, 2, 2), "f2"),
        np.arange(6.0).reshape(2, 3).T,
        np.array(["a", "bé"]),
        np.array([True]),
    ],
    ids=lambda array: str(array.dtype),
)
def test_the_blocks_are_those_of_rays_own(array, tmp_path):
    for year in (2025, 2026):
        (tmp_path / f"year={year}").mkdir()
        np.save(tmp_path / f"year={year}/a.npy", array)
        (tmp_path / f"year={year}/b.npy.gz").write_bytes(
            gzip.compress((tmp_path / f"year={year}/a.npy").read_bytes())
        )
    options = {"include_paths": True, "partitioning": Partitioning("hive"), "file_extensions": None}
    mine, theirs = (blocks(read(str(tmp_path), **options)) for read in (ours.read_numpy, ray.data.read_numpy))
    assert sum(map(len, mine)) == 4 * len(array)
    assert mine == theirs


def test_archives_other_byte_orders_and_objects(tmp_path):
    objects = np.array([{"a": 1}, {"a": 2}])
    np.savez(tmp_path / "a.npz", x=np.array([1, 258], ">i4"), y=objects)
    assert ours.read_numpy(str(tmp_path)).take_all() == [{"x": 1, "y": {"a": 1}}, {"x": 258, "y": {"a": 2}}]


def test_no_pickle_is_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    np.save(tmp_path / "a.npy", np.array([Trap(), Trap()]))
    assert ours.read_numpy(str(tmp_path), allow_pickle=True).materialize().count() == 2
    assert not (tmp_path / "sprung").exists()


def test_a_bad_file_is_named(tmp_path):
    np.savez(tmp_path / "uneven.npz", x=np.ones(2), y=np.ones(3))
    with pytest.raises(Exception, match="uneven.npz: the columns differ in their rows"):
        ours.read_numpy(str(tmp_path)).take_all()


def test_the_sink_writes_what_numpy_reads(tmp_path):
    columns = {"image": np.arange(24.0).reshape(6, 2, 2), "label": np.arange(6)}
    dataset = ray.data.from_numpy(columns["image"]).map_batches(lambda _: columns, batch_size=6)
    ours.write_numpy(dataset, str(tmp_path / "all"))
    ours.write_numpy(dataset, str(tmp_path / "one"), column="image")
    (archive,), (single,) = (tmp_path / "all").iterdir(), (tmp_path / "one").iterdir()
    np.testing.assert_equal(dict(np.load(archive)), columns)
    np.testing.assert_equal(np.load(single), columns["image"])


def test_through_rays_file_system_for_s3(bucket, s3_port):
    filesystem = s3_server.client(s3_port)
    ours.write_numpy(ray.data.range(5, override_num_blocks=1), bucket, filesystem=filesystem)
    assert ours.read_numpy(bucket, filesystem=filesystem).take_all() == [{"id": n} for n in range(5)]
    assert [block["id"].tolist() for block in treepack.Dataset(bucket)] == [list(range(5))]


def test_no_column_is_dropped_or_rounded(tmp_path):
    rows = [{"text": "x", "ragged": [1], "n": 1}, {"text": "yy", "ragged": [2, 3], "n": 2}]
    ours.write_numpy(ray.data.from_items(rows, override_num_blocks=1), str(tmp_path / "a"))
    found = ours.read_numpy(str(tmp_path / "a")).take_all()
    assert [{**row, "ragged": list(row["ragged"])} for row in found] == rows
    with_nulls = ray.data.from_items([{"n": 2**60 + 1}, {"n": None}], override_num_blocks=1)
    with pytest.raises(Exception, match="'n' has nulls"):
        ours.write_numpy(with_nulls, str(tmp_path / "b"))
