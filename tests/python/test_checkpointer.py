import collections
import copy
import dataclasses
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import treepack
from exact import assert_same

torch = pytest.importorskip("torch")
StatefulDataLoader = pytest.importorskip("torchdata.stateful_dataloader").StatefulDataLoader
nn, Checkpointer = torch.nn, treepack.torch.Checkpointer
pytestmark = pytest.mark.filterwarnings("ignore:.*(set_vital|differ between ranks)")


def save(folder, state, **options):
    with Checkpointer(folder, state, **options) as run:
        run.save(5, {"loss": 0.5})
        run.save(5)


def resume(folder, state, **options):
    with Checkpointer(folder, state, **options) as run:
        assert (run.resume(), run.restored.metrics) == (6, {"loss": 0.5})
        run.save(5)
    return state


def train(model, optimizer, inputs):
    optimizer.zero_grad()
    model(inputs).square().sum().backward()
    optimizer.step()


class Average:
    def __init__(self, value):
        self.shadow, self.history = [torch.full((1 << 19,), value)], []

    def state_dict(self):
        return dict(vars(self))

    def load_state_dict(self, state):
        vars(self).update(state)


def test_containers_tensors_and_generators_are_restored_in_place(tmp_path):
    def state(seed):
        generators = [
            torch.Generator().manual_seed(seed),
            random.Random(seed),
            np.random.default_rng(seed),
            np.random.RandomState(seed),
        ]
        pair = (torch.full((2,), seed), seed)
        return {
            "generators": generators,
            "pair": pair,
            "array": np.full(2, seed),
            "average": Average(float(seed)),
            "seen": collections.Counter(),
            "losses": [],
            "best": None,
        }

    def draws(state):
        torchs, *others = state["generators"]
        return [
            torch.rand(1, generator=torchs),
            torch.rand(1),
            *(each.random() for each in [*others, random, np.random]),
        ]

    old, new = state(1), state(2)
    old |= {
        "seen": collections.Counter("aab"),
        "losses": [torch.tensor(0.5)],
        "best": nn.Linear(1, 1).state_dict(),
    }
    old["average"].history.append(3)
    with Checkpointer(tmp_path, new) as run:
        assert (run.resume(), run.restored) == (0, None)
    save(tmp_path, old)
    expected, before, shadow = draws(old), dict(new), new["average"].shadow[0]
    assert_same(draws(resume(tmp_path, new)), expected)
    for name in ("pair", "array", "seen", "losses", "best"):
        assert_same(new[name], old[name])
    assert (
        all(new[name] is before[name] for name in ("array", "seen", "losses"))
        and new["pair"][0] is before["pair"][0]
    )
    assert new["average"].shadow[0] is shadow and shadow[0] == 1 and new["average"].history == [3]


def test_wrappers_prefixes_do_not_reach_the_file(tmp_path):
    from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

    def state(wrap_inner, wrap):
        model = nn.Sequential(collections.OrderedDict(module=wrap_inner(nn.BatchNorm1d(2))))
        model = wrap(model)
        return {"model": model, "optimizer": torch.optim.Adam(model.named_parameters())}

    wrapped = lambda: state(
        checkpoint_wrapper, lambda model: torch.compile(nn.DataParallel(model), backend="eager")
    )
    old = wrapped()
    train(old["model"]._orig_mod, old["optimizer"], torch.rand(3, 2))
    save(tmp_path, old)
    text = (tmp_path / "step-00000005/tree.json").read_text()
    assert "module.weight" in text and not any(
        word in text for word in ("_orig_mod", "module.module", "_wrapped")
    )
    for new in (state(lambda module: module, lambda module: module), wrapped()):
        resume(tmp_path, new)
        assert_same(list(new["model"].state_dict().values()), list(old["model"].state_dict().values()))
        assert_same(new["optimizer"].state_dict()["state"], old["optimizer"].state_dict()["state"])


def test_an_optimizers_state_follows_its_parameters_and_keeps_its_dtype_and_order(tmp_path):
    def state(order):
        model = nn.Sequential(
            nn.Conv2d(2, 2, 2, bias=False), nn.Conv2d(2, 2, 2, bias=False), nn.PReLU()
        ).bfloat16()
        model[0].to(memory_format=torch.channels_last)
        return {"optimizer": torch.optim.SGD([model[n].weight for n in order], momentum=0.5), "model": model}

    old = state([0, 1, 2])
    for layer in old["model"][:2]:
        old["optimizer"].state[layer.weight]["momentum_buffer"] = torch.rand(2, 2, 2, 2)
    save(tmp_path, old)
    new = resume(tmp_path, state([2, 1, 0]))
    for was, now in zip(old["model"], new["model"], strict=True):
        assert_same(new["optimizer"].state[now.weight], old["optimizer"].state[was.weight])
    assert (
        new["optimizer"]
        .state[new["model"][0].weight]["momentum_buffer"]
        .is_contiguous(memory_format=torch.channels_last)
    )
    with pytest.raises(treepack.Error, match="/optimizer: .* 2.weight was in another, or in none"):
        resume(tmp_path, state([0, 1]))


def test_mismatches_are_listed_before_anything_changes(tmp_path):
    save(tmp_path, {"a": nn.Linear(2, 2), "b": nn.Linear(2, 2), "gone": 1})
    new = {"a": nn.Linear(2, 2), "b": nn.Linear(3, 2), "added": torch.Generator()}
    before, generator = copy.deepcopy(new["a"].state_dict()), torch.get_rng_state()
    with pytest.raises(treepack.Error) as raised:
        resume(tmp_path, new)
    assert [path for path, _ in raised.value.mismatches] == ["/b/weight", "/added", "/gone"]
    assert_same([new["a"].state_dict(), torch.get_rng_state()], [before, generator])


def test_what_cannot_be_resumed_says_what_to_do(tmp_path):
    with pytest.raises(TypeError, match="at /data has no state .* torchdata's `StatefulDataLoader`"):
        Checkpointer(tmp_path, {"data": torch.utils.data.DataLoader([1])})
    with treepack.CheckpointManager(tmp_path) as manager:
        manager.save(4, {"a": 1})
    with Checkpointer(tmp_path, state := {"a": 0}) as run:
        with pytest.raises(treepack.Error, match="not saved by a Checkpointer"):
            run.resume()
        state |= run.manager.restore().tree
        run.save(5, {"loss": 0.5})
    assert resume(tmp_path, {"a": 0}) == {"a": 1}


@pytest.mark.filterwarnings("ignore:.*(fork|worker|started before)")
@pytest.mark.parametrize("options", [{}, {"generator": True}, {"num_workers": 1}])
@pytest.mark.parametrize("done", [0, 2, 4])
def test_a_loader_goes_on_with_the_same_batches_and_the_same_random_numbers(tmp_path, options, done):
    def start():
        own = {"generator": torch.Generator().manual_seed(1)} if "generator" in options else options
        loader = StatefulDataLoader(range(8), 2, shuffle=True, **own)
        return {"data": loader}, ((batch, torch.rand(1)) for _ in range(9) for batch in loader)

    state, batches = start()
    [next(batches) for _ in range(done)]
    save(tmp_path, state)
    expected = [next(batches) for _ in range(9)]
    state, batches = start()
    resume(tmp_path, state)
    assert_same([next(batches) for _ in range(9)], expected)


data = torch.utils.data


def seed_all():
    for seed in (torch.manual_seed, random.seed, np.random.seed):
        seed(0)


class Shuffled(data.Sampler):
    def __init__(self, shuffle=None, is_lazy=True):
        self.generator, self.shuffle, self.is_lazy = np.random.default_rng(1), shuffle, is_lazy

    def __iter__(self):
        def order():
            (self.shuffle or self.generator.shuffle)(indices := list(range(8)))
            yield from indices

        return order() if self.is_lazy else iter(list(order()))


SAMPLERS = {
    "our own, by Python's generator": lambda: Shuffled(random.shuffle),
    "our own, at once": lambda: Shuffled(np.random.shuffle, is_lazy=False),
    "our own, with a generator": Shuffled,
    "of batches": lambda: data.BatchSampler(Shuffled(), 2, False),
    "distributed": lambda: data.DistributedSampler(range(8), 1, 0),
    "random": lambda: data.RandomSampler(range(8)),
    "with a generator": lambda: data.RandomSampler(range(8), True, 70, torch.Generator().manual_seed(1)),
    "weighted": lambda: data.WeightedRandomSampler([1] * 8, 8),
}


@pytest.mark.filterwarnings("ignore:.*(fork|worker)")
@pytest.mark.parametrize("workers", [0, pytest.param(1, marks=pytest.mark.long)])
@pytest.mark.parametrize("sampler", SAMPLERS)
def test_a_loop_over_epochs_resumes_with_any_sampler(tmp_path, sampler, workers):
    def run(folder, stop=None):
        seed_all()
        own = SAMPLERS[sampler]()
        options = {"batch_sampler": own} if sampler == "of batches" else {"sampler": own, "batch_size": 2}
        loader, seen = StatefulDataLoader(range(8), **options, num_workers=workers), []
        with Checkpointer(tmp_path / folder, state := {"data": loader, "seen": seen, "epoch": 0}) as run:
            run.resume()
            for epoch in range(state["epoch"], 3):
                state["epoch"] = epoch
                getattr(loader.sampler, "set_epoch", int)(epoch)
                for batch in loader:
                    seen.append([*batch.tolist(), torch.rand(1).item()])
                    if len(seen) == stop:
                        return run.save(stop)
        return seen

    for stop in (1, 4, 6):
        run("broken", stop)
    assert run("broken") == run("unbroken")


def test_a_sampler_whose_order_cannot_be_drawn_again_is_a_warning(tmp_path):
    first, second = (
        StatefulDataLoader(range(8), 2, sampler=Shuffled(shuffle)) for shuffle in (list.sort, list.reverse)
    )
    with Checkpointer(tmp_path, {"data": first}) as run:
        next(iter(first))
        run.save(5, {"loss": 0.5})
    resume(tmp_path, {"data": second})
    with pytest.warns(UserWarning, match="Shuffled at /data now gives another order"):
        next(iter(second))


def test_a_loader_that_was_started_too_early_is_a_warning_and_keeps_its_place(tmp_path):
    first, second = (StatefulDataLoader(range(8), 2, sampler=Shuffled(list.reverse)) for _ in range(2))
    next(iter(first))
    with pytest.warns(UserWarning, match="started before the Checkpointer"):
        save(tmp_path, {"data": first})
    assert next(iter(resume(tmp_path, {"data": second})["data"])).tolist() == [5, 4]


def noise():
    return [random.random(), np.random.normal(), torch.rand(1).item()]


class Augmented(data.Dataset):
    def __len__(self):
        return 10

    def __getitem__(self, index):
        return torch.tensor([index, *noise()])


class Streamed(data.IterableDataset):
    def __iter__(self):
        for index in random.sample(torch.randperm(5).tolist(), 5):
            yield torch.tensor([index, *noise()])


class StreamedWithState(data.IterableDataset):
    done = 0

    def __iter__(self):
        while self.done < 6:
            self.done += 1
            yield torch.tensor([self.done, *noise()])
        self.done = 0

    def state_dict(self):
        return {"done": self.done}

    def load_state_dict(self, state):
        self.done = state["done"]


@pytest.mark.filterwarnings("ignore:.*(fork|worker)")
@pytest.mark.parametrize(
    ("dataset", "options"),
    [
        (Augmented, {"shuffle": True}),
        pytest.param(Augmented, {"persistent_workers": True}, marks=pytest.mark.long),
        pytest.param(Augmented, {"snapshot_every_n_steps": 3}, marks=pytest.mark.long),
        (Streamed, {"num_workers": 0}),
        pytest.param(Streamed, {}, marks=pytest.mark.long),
        pytest.param(StreamedWithState, {}, marks=pytest.mark.long),
    ],
)
def test_the_workers_go_on_with_the_same_random_augmentations(tmp_path, dataset, options):
    def run(folder, stop=None):
        seed_all()
        loader = StatefulDataLoader(dataset(), 2, **{"num_workers": 2} | options)
        with Checkpointer(tmp_path / folder, {"data": loader, "seen": (seen := [])}) as run:
            run.resume()
            for batch in (batch for _ in range(9) for batch in loader):
                seen.append(batch.tolist())
                if len(seen) in (stop, 12):
                    run.save(len(seen))
                    return seen

    for stop in (1, 2, 5, 8):
        run("broken", stop)
    assert run("broken") == run("unbroken")


def test_a_sigterm_to_every_process_spares_the_workers_until_the_step_is_saved(python, tmp_path):
    program = """
        import os, signal, subprocess, time, treepack
        from torchdata.stateful_dataloader import StatefulDataLoader

        loader = StatefulDataLoader(range(8), num_workers=1)
        with treepack.torch.Checkpointer("run", {"data": loader}, on_signal=signal.SIGTERM) as run:
            for step, batch in enumerate(batches := iter(loader)):
                if step == 2:
                    subprocess.run(["sh", "-c", f"kill {os.getpid()} {batches._workers[0].pid}"], check=True)
                    time.sleep(0.3)
                run.maybe_save(step)
    """
    python(program, status=-signal.SIGTERM)
    assert treepack.CheckpointReader(tmp_path / "run").steps() == [2]


@dataclasses.dataclass
class Progress:
    weight: object
    count: int


def test_what_the_run_has_its_own_names_for_stays_the_same_object(tmp_path):
    def state(value):
        holders = [
            Progress(nn.Parameter(torch.tensor([value])), value),
            collections.deque([torch.tensor([value])]),
        ]
        return {"holders": holders, "plain": {"losses": [value], "progress": Progress(None, value)}}

    save(tmp_path, state(1.0))
    new = state(0.0)
    (holder, queue), losses, progress = new["holders"], *new["plain"].values()
    weight, queued = holder.weight, queue[0]
    resume(tmp_path, new)
    assert (weight.item(), holder.count, queued.item(), losses, progress.count) == (1, 1, 1, [1], 1)


def test_values_that_have_changed_their_form_during_the_run_come_back(tmp_path):
    def state():
        model, shared = nn.Sequential(nn.LazyLinear(2), nn.LazyBatchNorm1d()), []
        small = nn.Linear(1, 1)
        histories = {"list": [torch.zeros(())], "array": np.zeros(0), "pair": [shared, shared]}
        return {
            "optimizer": torch.optim.Adam(model.parameters()),
            "lazy": model,
            "small": small,
            "best": small.state_dict(),
        } | histories

    old = state()
    train(old["lazy"], old["optimizer"], torch.rand(3, 4))
    old |= {
        "list": [torch.ones(())] * 2,
        "array": np.ones(3),
        "pair": [[1], [2]],
        "best": nn.Linear(1, 1).state_dict(),
    }
    save(tmp_path, old)
    new = resume(tmp_path, state())
    for name in old:
        assert_same(
            *(
                getattr(each[name], "state_dict", lambda each=each, name=name: each[name])()
                for each in (new, old)
            )
        )
    with pytest.raises(treepack.Error, match="had an object at /small, and has none now"):
        resume(tmp_path, state() | {"small": None})


def test_metrics_keep_their_sums(tmp_path):
    metrics = pytest.importorskip("torchmetrics")

    def state():
        grouped = metrics.MetricCollection(
            [metrics.Precision("binary"), metrics.Recall("binary"), metrics.AUROC("binary")]
        )
        return {"fit": metrics.R2Score(), "grouped": grouped}

    def update(state, seed):
        values = torch.rand(2, 9, 2, generator=torch.Generator().manual_seed(seed))
        state["fit"].update(*values)
        state["grouped"].update(values[0, :, 0], values[1, :, 0] > 0.5)

    old = state()
    [update(old, seed) for seed in range(3)]
    save(tmp_path, old)
    new = resume(tmp_path, state())
    [update(each, 3) for each in (old, new)]
    assert_same(*([metric.compute() for metric in each.values()] for each in (new, old)))


def test_torch_loads_a_step_that_was_converted(tmp_path):
    save(
        tmp_path / "run",
        {"model": (model := nn.Linear(1, 1)), "generator": np.random.Generator(np.random.Philox())},
    )
    treepack.save(tmp_path / "a.pt", treepack.open(tmp_path / "run/step-00000005"))
    assert_same(torch.load(tmp_path / "a.pt", weights_only=True)["model"], model.state_dict())


def job(count, attempt, work):
    with ThreadPoolExecutor(count) as pool:
        return list(
            pool.map(
                lambda rank: work(rank, {"distributed": treepack.Rank(rank, count, attempt)}), range(count)
            )
        )


def test_another_count_of_processes_copies_no_ranks_own_values(tmp_path):
    def state(rank, value):
        model, loader = nn.BatchNorm1d(2), StatefulDataLoader(range(8))
        model.running_mean += value * (rank + 1)
        [next(batches) for batches in [iter(loader)] for _ in range(value)]
        own = {"place": value * (rank + 1), "buffer": torch.full((1 << 19,), value * (rank + 1))}
        generators = {"own": random.Random(rank), "common": random.Random(value)}
        progress = {"epoch": value, "loss": value * (rank + 1), "files": {f"file {rank}": 1} if value else {}}
        return {
            "model": model,
            "data": loader,
            "epoch": value,
            "progress": progress,
            "own": own,
            "generators": generators,
        }

    job(2, "a", lambda rank, options: save(tmp_path, state(rank, 3), **options))
    same = job(2, "b", lambda rank, options: resume(tmp_path, state(rank, 0), **options))
    assert [each["own"]["place"] for each in same] == [3, 6]
    with pytest.warns(
        UserWarning,
        match="saved by 2 processes, and there are now 3: .* /data, /progress/loss, .*/own/place, /own/buffer; .* in /model",
    ):
        more = job(3, "c", lambda rank, options: resume(tmp_path, state(rank, 0), **options))
    for each in more:
        assert (
            each["epoch"],
            each["model"].running_mean[0],
            each["own"]["place"],
            next(iter(each["data"])),
        ) == (3, 3, 0, 0)
        assert each["progress"] == {"epoch": 3, "loss": 0, "files": {}}
        assert each["generators"]["common"].random() == random.Random(3).random()
    assert (
        len(
            {
                generator.random()
                for generator in [random.Random(0), *(each["generators"]["own"] for each in more)]
            }
        )
        == 4
    )
