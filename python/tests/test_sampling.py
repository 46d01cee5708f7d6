import pickle
from collections import Counter
from itertools import islice

import numpy as np
import pytest
import torch
from conftest import SAMPLES
from torch.utils import data

import l3codec
from l3codec import Dataset, Loader

CROPPED = dict(crop=32, scale=(0.5, 2), flip=True, device="cpu")


def indices(batches):
    return [int(key) for batch in batches for key in batch["key"]]


def draws(batches):
    """Counts each sample with its region, and leaves out the marked repeats."""
    return Counter(
        (key, *batch["placement"][at].tolist())
        for batch in batches
        for at, key in enumerate(batch["key"])
        if "_repeat" not in batch or not batch["_repeat"][at]
    )


@pytest.mark.parametrize("kind", [list, tuple, iter, np.array, torch.tensor])
def test_a_list_of_indices_gives_its_samples_in_every_epoch(shards, kind):
    loader = Loader(shards, 2, sampler=kind([7, 3, 7, 20, 7]), **CROPPED)
    assert len(loader) == 3 and indices(loader) == indices(loader) == [7, 3, 7, 20, 7]
    assert len(draws(loader)) == 5


def test_a_sampler_is_read_when_an_epoch_starts(shards):
    chosen = [0, 1]
    loader = Loader(shards, 4, sampler=chosen, **CROPPED)
    for sample in (5, 6):
        chosen[:] = [sample]
        assert indices(loader) == [sample]


def test_what_would_lose_samples_gets_a_warning(shards):
    sampler = data.RandomSampler(range(SAMPLES), generator=torch.Generator())
    with pytest.warns(UserWarning, match="same seed on all ranks"):
        Loader(shards, 4, sampler=sampler, rank=0, world_size=2, **CROPPED)
    with pytest.warns(UserWarning, match="leaves no batch"):
        Loader(shards, SAMPLES + 1, drop_last=True, **CROPPED)


def test_a_weighted_sampler_draws_anew_in_each_epoch_and_alike_on_each_rank(shards):
    def loader(**rank):
        sampler = data.WeightedRandomSampler([1] * 3 + [0] * (SAMPLES - 3), 40)
        return Loader(shards, 4, sampler=sampler, **CROPPED, **rank)

    before, alone = torch.get_rng_state(), loader()
    epochs = [indices(alone), indices(alone)]
    assert set(epochs[0]) == {0, 1, 2} and epochs[0] != epochs[1]
    assert torch.equal(before, torch.get_rng_state())
    torch.rand(1)
    assert indices(loader(rank=1, world_size=2)) == epochs[0][1::2]


def test_a_distributed_sampler_gives_its_own_indices_and_marks_its_padding(shards):
    seen = Counter()
    for rank in range(4):
        sampler, twin = (data.DistributedSampler(range(SAMPLES), 4, rank) for _ in range(2))
        loader = Loader(shards, 4, sampler=sampler, **CROPPED)
        batches = list(loader)
        assert indices(batches) == list(twin)
        seen.update(key for key, *_ in draws(batches))
        twin.set_epoch(1)
        assert indices(loader) == list(twin)
        for either in (sampler, twin):
            either.set_epoch(9)
        assert indices(loader) == indices(loader) == list(twin)
    assert list(seen.values()) == [1] * SAMPLES


def test_a_sampler_that_takes_its_own_share_resumes_from_any_ranks_state(shards):
    class Halves(data.DistributedSampler):
        def __iter__(self):
            return iter(range(10 * self.rank, 10 * self.rank + 10))

    first, second = (Loader(shards, 4, sampler=Halves(range(20), 2, rank), **CROPPED) for rank in range(2))
    assert indices(islice(first, 1)) == [0, 1, 2, 3]
    second.load_state_dict(first.state_dict())
    assert indices(second) == list(range(14, 20))


@pytest.mark.filterwarnings("ignore:the sampler's generator")
@pytest.mark.parametrize(
    "choice",
    [
        lambda rank, ranks: dict(shuffle=True),
        lambda rank, ranks: dict(sampler=data.RandomSampler(range(SAMPLES), True, 33, torch.Generator())),
        lambda rank, ranks: dict(sampler=data.DistributedSampler(range(SAMPLES), ranks, rank)),
    ],
)
def test_a_run_resumes_with_other_ranks_and_batches(shards, choice):
    def loader(size, rank, ranks):
        return Loader(shards, size, rank=rank, world_size=ranks, **choice(rank, ranks), **CROPPED)

    whole = loader(5, 0, 1)
    whole.set_epoch(3)
    state, seen = whole.state_dict(), Counter()
    for size, ranks, batches in [(2, 3, 1), (3, 1, 0), (1, 2, 2), (4, 2, None)]:
        for rank in range(ranks):
            resumed = loader(size, rank, ranks)
            resumed.load_state_dict(state)
            seen += draws(islice(resumed, batches))
        state = resumed.state_dict()
    assert seen == draws(whole) and resumed.epoch == 4


def test_a_refused_state_names_the_sampler_and_changes_nothing(shards):
    saver, other = (Loader(shards, 2, sampler=chosen, **CROPPED) for chosen in ([1, 2, 3], [4, 5, 6]))
    next(iter(saver))
    with pytest.raises(ValueError, match="another sampler"):
        other.load_state_dict(saver.state_dict())
    assert indices(other) == [4, 5, 6]


def test_pytorchs_splits_and_joins_load(shards):
    dataset = Dataset(shards)
    train, val = data.random_split(dataset, [15, 6])
    assert indices(Loader(val, 4, device="cpu")) == val.indices
    assert indices(Loader(train, 4, sampler=[2, 0], device="cpu")) == [train.indices[2], train.indices[0]]
    assert indices(Loader(data.ConcatDataset([val, dataset]), 4, device="cpu")) == [
        *val.indices,
        *range(SAMPLES),
    ]


def test_datasets_join_and_keep_their_class_numbers(tmp_path):
    for name in ("train/cat/a", "train/dog/b", "val/dog/c"):
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / f"{name}.l3").write_bytes(l3codec.encode(np.zeros((2, 2), np.uint8)))
    train = Dataset(tmp_path / "train", classes=True)
    assert (
        l3codec.pack(
            tmp_path, tmp_path / "shards", {"image": "val/*.l3"}, class_names=train.classes, only_samples=True
        ).left_out
        == 2
    )
    both = pickle.loads(pickle.dumps(train + Dataset(tmp_path / "shards")))
    assert (both.classes, both.targets, both[2]["key"]) == (["cat", "dog"], [0, 1, 1], "dog/c")
    [batch] = Loader(both, 3, device="cpu")
    assert batch["class"].tolist() == both.targets
