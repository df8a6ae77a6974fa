"""The data side of a job, against what a plain DataLoader does."""

import itertools
import multiprocessing
import os
import random
import subprocess
import sys
import time
import traceback

import numpy as np
import pytest
import torch
from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    IterableDataset,
    RandomSampler,
    Subset,
    get_worker_info,
)

from shoal._data import Batches, open_source, piece_seed, seed_everything
from shoal._errors import UsageError

pytestmark = pytest.mark.filterwarnings("ignore:.*(pin_memory|worker processes|fork).*")


class Probe:
    """A dataset whose samples are `fn(index)`."""

    def __init__(self, fn, length=12):
        self.fn, self.length = fn, length

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.fn(index)


class OwnGenerators:
    def __init__(self):
        self.modern, self.legacy = np.random.default_rng(), np.random.RandomState()
        self.python = random.Random()

    def __iter__(self):
        for source in (self.modern, self.legacy, self.python, np.random, random):
            yield from (int(source.random() * 100) for _ in range(4))


class TwoPartError(Exception):
    def __init__(self, what, where):
        super().__init__(f"{what} at {where}")


def draws(_index=None):
    return [torch.rand(()).item(), np.random.rand(), random.random()]


def process_id(_index):
    return os.getpid()


def fail_at_five(index):
    if index == 5:
        raise TwoPartError("bad sample", index)
    return index


def tag_of_worker(_index):
    return get_worker_info().dataset.tag


def tag_dataset(worker_id):
    dataset = get_worker_info().dataset
    dataset.tag = f"{type(dataset).__name__} {worker_id}"


def listed(dataset, batch_size=4, **settings):
    return DataLoader(dataset, batch_size, collate_fn=list, **settings)


def source_of(loader, global_batch=None, seed=0, **options):
    return open_source(loader, global_batch=global_batch, seed=seed, **options)


def steps_of(source, number=0):
    epoch = source.open(number)
    sizes = [size for count, size in epoch.runs for _ in range(count)]
    spans = list(itertools.pairwise(itertools.accumulate(sizes, initial=0)))
    epoch.expect(spans)
    steps = [epoch.fetch(*span) for span in spans]
    epoch.close()
    return steps


@pytest.mark.parametrize(
    "settings",
    [{}, {"drop_last": True}, {"num_workers": 2}, {"pin_memory": True}, {"sampler": [9, 2, 2]}],
    ids=str,
)
def test_batches_are_the_plain_loaders(settings):
    loader = DataLoader(Probe(lambda i: {"x": torch.full((2,), i), "y": i}, 11), 4, **settings)
    source = source_of(loader)
    assert source.steps_in_epoch() == len(loader)
    assert source.largest_piece == 4
    assert (source.prefetch > 0) == (loader.num_workers > 0)
    torch.testing.assert_close(steps_of(source), list(loader))


@pytest.mark.parametrize(
    ("global_batch", "drop_last", "runs"),
    [(8, False, [(1, 8), (1, 7)]), (8, True, [(1, 8), (1, 4)]), (3, False, [(5, 3)])],
)
def test_a_global_batch_regroups_what_the_loader_keeps(global_batch, drop_last, runs):
    loader = listed(range(15), drop_last=drop_last)
    source = source_of(loader, global_batch)
    assert source.open(0).runs == runs
    assert list(itertools.chain(*steps_of(source))) == list(itertools.chain(*loader))


def test_each_batch_of_a_batch_sampler_is_a_step_whatever_its_keys():
    words = {"a": 1, "b": 2, ("c", 0): 3, 7: 4}
    batches = [[7, "a"], ["b", "b"], [("c", 0)]]
    source = source_of(DataLoader(words, batch_sampler=batches, collate_fn=list))
    assert (source.largest_piece, source.steps_in_epoch()) == (0, 3)
    assert source.open(0).runs == [(2, 2), (1, 1)]
    assert steps_of(source) == [[4, 1], [2, 2], [3]]


SHUFFLED = {
    "shuffle": lambda: listed(range(100), shuffle=True),
    "generator": lambda: listed(range(100), shuffle=True, generator=torch.Generator()),
    "own generators": lambda: listed(range(100), sampler=OwnGenerators()),
    "set_epoch": lambda: listed(range(100), sampler=DistributedSampler(range(100), 1, 0)),
    "batch sampler": lambda: DataLoader(
        range(100),
        batch_sampler=BatchSampler(
            RandomSampler(range(100), generator=torch.Generator()), 7, False
        ),
        collate_fn=list,
    ),
    "Batches": lambda: Batches(list, 8, length=100, shuffle=True),
}


@pytest.mark.parametrize("kind", SHUFFLED)
def test_a_joiner_draws_the_same_order_and_each_epoch_differs(kind):
    seed_everything(1)
    veteran = source_of(SHUFFLED[kind]())
    first, second = steps_of(veteran, 0), steps_of(veteran, 1)
    seed_everything(2)
    joiner = source_of(SHUFFLED[kind]())
    assert steps_of(joiner, 1) == second != first
    assert joiner.open(1).order == veteran.open(1).order != veteran.open(0).order


def test_the_fingerprint_follows_seed_and_steps_and_not_the_process():
    script = (
        "from torch.utils.data import DataLoader; from shoal._data import open_source\n"
        "for loader in DataLoader(range(9), 4, True), DataLoader({}, sampler=['a', object()]):\n"
        "    print(open_source(loader, global_batch=None, seed=0).open(0).order)"
    )
    shuffled = DataLoader(range(9), 4, True)
    here = [
        source_of(it).open(0).order for it in (shuffled, DataLoader({}, sampler=["a", object()]))
    ]
    there = subprocess.run([sys.executable, "-c", script], stdout=subprocess.PIPE, check=True)
    assert list(map(int, there.stdout.split())) == here
    assert source_of(shuffled, seed=1).open(0).order != here[0]
    assert source_of(shuffled, global_batch=3).open(0).order != here[0]


@pytest.mark.parametrize(
    "settings", [{}, {"num_workers": 2}, {"num_workers": 1, "persistent_workers": True}], ids=str
)
def test_random_draws_are_the_plain_scripts(settings):
    loader = listed(Probe(draws), **settings)
    seed_everything(3)
    plain = [(list(loader), draws()) for _ in range(2)]
    seed_everything(3)
    source = source_of(loader)
    assert [(steps_of(source, number), draws()) for number in range(2)] == plain
    source.close()


def test_shuffling_disturbs_the_generators_no_more_than_not_shuffling():
    after = []
    for sampler in (None, OwnGenerators(), RandomSampler(range(100))):
        seed_everything(4)
        source_of(listed(range(100), sampler=sampler)).open(0)
        after.append(draws())
    assert after[0] == after[1] == after[2]


def test_deterministic_pieces_depend_only_on_their_place():
    here = source_of(listed(Probe(draws)), deterministic=True)
    in_workers = source_of(listed(Probe(draws), num_workers=2), deterministic=True)
    steps = steps_of(here)
    assert steps == steps_of(in_workers) != steps_of(here, 1)
    assert steps[0] != steps[1]

    epoch = here.open(0)
    seed_everything(piece_seed(0, 0, 4))
    for_training = draws()
    seed_everything(piece_seed(0, 0, 4))
    assert epoch.fetch(4, 8) == steps[1]
    assert draws() == for_training != steps[1][0]
    assert len(set(for_training)) == 3


def test_any_piece_comes_back_whatever_was_forecast():
    epoch = source_of(listed(range(50), num_workers=2)).open(0)
    choices = random.Random(0)
    spans = [(begin, begin + size) for begin in range(0, 40, 5) for size in (1, 4)]
    for _ in range(150):
        if choices.random() < 0.5:
            epoch.expect(choices.choices(spans, k=choices.randrange(8)))
        begin, end = choices.choice(spans)
        assert epoch.fetch(begin, end) == list(range(begin, end))
    with pytest.raises(IndexError):
        epoch.fetch(48, 51)
    epoch.close()


def test_forecast_pieces_are_loaded_ahead_and_once():
    loaded = multiprocessing.Queue()
    epoch = source_of(listed(Probe(loaded.put), 1, num_workers=1)).open(0)
    epoch.expect([(0, 1), (1, 2), (2, 3)])
    epoch.fetch(0, 1)
    assert [loaded.get(timeout=60) for _ in range(3)] == [0, 1, 2]
    for begin in (2, 1, 7):
        epoch.fetch(begin, begin + 1)
    assert loaded.get(timeout=60) == 7
    epoch.close()


@pytest.mark.parametrize("num_workers", [0, 2])
def test_an_exception_waits_until_its_piece_is_fetched(num_workers):
    epoch = source_of(listed(Probe(fail_at_five), num_workers=num_workers)).open(0)
    epoch.expect([(0, 4), (4, 8), (8, 12)])
    assert epoch.fetch(0, 4) + epoch.fetch(8, 12) == [0, 1, 2, 3, 8, 9, 10, 11]
    with pytest.raises(TwoPartError, match=r"^bad sample at 5$") as caught:
        epoch.fetch(4, 8)
    assert "in fail_at_five" in "".join(traceback.format_exception(caught.value))
    assert epoch.fetch(6, 8) == [6, 7]
    epoch.close()


def test_a_loader_worker_that_fails_to_start_or_hangs_is_an_error():
    broken = listed(range(8), num_workers=1, worker_init_fn=lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        steps_of(source_of(broken))
    stuck = listed(Probe(lambda _: time.sleep(3)), num_workers=1, timeout=0.05)
    with pytest.raises(RuntimeError, match="timed out"):
        steps_of(source_of(stuck))


@pytest.mark.parametrize("persistent", [False, True])
def test_loader_workers_last_as_long_as_the_plain_ones(persistent):
    source = source_of(listed(Probe(process_id), num_workers=1, persistent_workers=persistent))
    first, second = (steps_of(source, number)[0][0] for number in range(2))
    assert (first == second) == persistent
    source.close()
    assert not {first, second} & {child.pid for child in multiprocessing.active_children()}


@pytest.mark.parametrize("context", ["fork", "spawn"])
def test_loader_workers_see_the_users_dataset(context):
    # A Subset has __getitems__.
    loader = listed(
        Subset(Probe(tag_of_worker), [1, 2]),
        num_workers=1,
        worker_init_fn=tag_dataset,
        multiprocessing_context=context,
    )
    assert steps_of(source_of(loader)) == [["Subset 0", "Subset 0"]]


def test_endless_batches_count_up():
    source = source_of(Batches(list, 4), global_batch=6)
    epoch = source.open(0)
    assert (source.endless, source.largest_piece, epoch.runs) == (True, 4, [(2**62 // 6, 6)])
    assert epoch.fetch(10**15, 10**15 + 2) == [10**15, 10**15 + 1]
    with pytest.raises(UsageError, match="length="):
        source.steps_in_epoch()


def test_traits_differ_only_where_the_steps_would():
    def differences(left, right):
        return {name for name in left.traits if left.traits[name] != right.traits[name]}

    base = source_of(listed(range(10), 2, drop_last=True), 8)
    assert not differences(base, source_of(listed(range(10), 4), 8))
    assert differences(base, source_of(listed(range(10), 4))) == {"the global batch"}
    assert "the dataset's length" in differences(base, source_of(listed(range(12), 2), 8))
    dropping = source_of(listed(range(10), 4, drop_last=True), 8)
    assert differences(base, dropping) == {"the number of samples in an epoch"}


class Stream(IterableDataset):
    def __iter__(self):
        return iter(range(4))


class Doubling(DataLoader):
    def __iter__(self):
        return (2 * batch for batch in super().__iter__())


REFUSALS = {
    "not list": lambda: source_of([1, 2]),
    "IterableDataset": lambda: source_of(DataLoader(Stream())),
    "its own __iter__": lambda: source_of(Doubling(range(4))),
    "batch_size=None": lambda: source_of(DataLoader(range(4), batch_size=None)),
    "remove the sampler": lambda: source_of(listed([1], sampler=DistributedSampler([1], 2, 0))),
    "leave out global_batch": lambda: source_of(DataLoader([1], batch_sampler=[[0]]), 4),
    "global_batch must be": lambda: source_of(listed(range(4)), 0),
    "has no step": lambda: source_of(listed(range(3), drop_last=True)).open(0),
    "batch 1 of": lambda: source_of(DataLoader([1], batch_sampler=[[0], []])).open(0),
    "seems endless": lambda: source_of(listed([1], sampler=itertools.repeat(0))).open(0),
    "cannot shuffle": lambda: Batches(list, 4, shuffle=True),
    "batch_size must be": lambda: Batches(list, 2.5),
    "needs a function": lambda: Batches([1], 2),
}


@pytest.mark.parametrize("words", REFUSALS)
def test_refusals_name_the_way_out(words, monkeypatch):
    monkeypatch.setattr("shoal._data.source._SAMPLES_ALWAYS_ALLOWED", 1000)
    with pytest.raises(UsageError, match=words):
        REFUSALS[words]()
