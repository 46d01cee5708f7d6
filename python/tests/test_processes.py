import json
import multiprocessing
import subprocess
import sys

import pytest
import torch
from conftest import SAMPLES, picture

import l3codec

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def in_fork(work):
    """What `work` returns or raises in a forked process."""
    receiver, sender = multiprocessing.Pipe()

    def report():
        try:
            sender.send(work())
        except Exception as error:
            sender.send(repr(error))

    child = multiprocessing.get_context("fork").Process(target=report, daemon=True)
    child.start()
    assert receiver.poll(60), "the child hangs"
    child.join()
    assert child.exitcode == 0
    return receiver.recv()


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_data_loader_workers_decode(shards, start):
    dataset = l3codec.Dataset(shards)
    # The parent's threads are running when it forks.
    assert dataset[0]["key"] == "00"
    workers = torch.utils.data.DataLoader(
        dataset, None, num_workers=2, multiprocessing_context=start, timeout=60
    )
    assert [sample["image"].tolist() for sample in workers] == [picture(n).tolist() for n in range(SAMPLES)]


def test_a_cpu_loader_goes_on_in_a_fork(shards):
    batches = iter(l3codec.Loader(shards, 2, device="cpu", tensors="numpy"))
    next(batches)

    def rest():
        return [int(batch["image"].sum()) for batch in batches]

    assert in_fork(rest) == rest()


def test_a_gpu_after_a_fork_is_a_clear_error(shards, cuda):
    loader = l3codec.Loader(shards, 2, device=cuda, tensors="dlpack")
    batches = iter(loader)
    held = [next(batches)]
    for work in (lambda: next(batches), lambda: l3codec.Loader(shards, 2, device=cuda, tensors="dlpack")):
        assert "GpuError" in (said := in_fork(work)) and "fork" in said
    assert in_fork(lambda: (held.clear(), loader.close(), l3codec.Loader(shards, 2).device)[2]) == "cpu"
    assert sum(1 for _ in batches) == len(loader) - 1


RANK = """
import json, sys, l3codec, torch.distributed as distributed
distributed.init_process_group("gloo")
loader = l3codec.Loader(sys.argv[1], 5, shuffle=True, device="cpu")
ranks = [None, None]
distributed.all_gather_object(ranks, [batch["key"] for batch in loader])
if distributed.get_rank() == 0:
    print(json.dumps(ranks))
distributed.destroy_process_group()
"""


def test_two_ranks_cover_the_dataset_with_no_overlap(shards, tmp_path, monkeypatch):
    (tmp_path / "rank.py").write_text(RANK)
    if sys.platform == "linux":
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    torchrun += ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    run = subprocess.run(
        [*torchrun, tmp_path / "rank.py", shards], capture_output=True, text=True, timeout=180
    )
    assert run.returncode == 0, run.stderr
    ranks = json.loads(run.stdout.splitlines()[-1])
    assert [len(batches) for batches in ranks] == [3, 3]
    assert sorted(int(key) for batches in ranks for batch in batches for key in batch) == list(range(SAMPLES))
