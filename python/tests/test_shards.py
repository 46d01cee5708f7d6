import pickle
import subprocess
import sys

import datasets
import numpy as np
import pytest
import webdataset
from conftest import FIELDS, SAMPLES, picture, write_streets
from PIL import Image

import l3codec


def test_tar_and_webdataset_read_the_shards(tmp_path):
    names = ["cat/a.b", "cat/" + "é" * 120, "dog/c"]
    for sample, name in enumerate(names):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture(sample)).save(tmp_path / f"in/{name}.png")
    (tmp_path / "in/README.txt").write_text("in no sample")
    l3codec.pack(tmp_path / "in", tmp_path / "shards", classes=True)
    shard = tmp_path / "shards/shard-000000-of-000001.tar"

    samples = list(webdataset.WebDataset(str(shard), shardshuffle=False).decode())
    assert [sample["cls"] for sample in samples] == [0, 0, 1]
    for number, sample in enumerate(samples):
        np.testing.assert_array_equal(l3codec.decode(sample["image.l3"]), picture(number))

    untarred = subprocess.run(["tar", "-xf", shard, "-C", tmp_path], capture_output=True, check=True)
    assert untarred.stderr == b""
    np.testing.assert_array_equal(l3codec.decode((tmp_path / "dog/c.image.l3").read_bytes()), picture(2))

    batch = next(iter(l3codec.Loader(tmp_path / "shards", 3)))
    assert (batch["key"], batch["class"].tolist()) == (names, [0, 0, 1])


@pytest.mark.parametrize("streaming", [False, True])
def test_hugging_face_reads_the_samples_and_nothing_else(tmp_path, monkeypatch, streaming):
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    for sample, name in enumerate(["cat/__a", "cat/b.c", "dog/d"]):
        (tmp_path / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture(sample)).save(tmp_path / f"in/{name}.png")
    (tmp_path / "in/cat/README.txt").write_text("in no sample")
    l3codec.pack(tmp_path / "in", tmp_path / "shards", class_names=["dog", "cat"], shard_bytes=15_000)
    options = dict(split="train", cache_dir=str(tmp_path / "cache"), streaming=streaming)
    samples = list(datasets.load_dataset("webdataset", data_files=f"{tmp_path}/shards/*.tar", **options))
    assert [sample["cls"] for sample in samples] == [1, 1, 0]
    for number, sample in enumerate(samples):
        np.testing.assert_array_equal(l3codec.decode(sample["image.l3"]), picture(number))


def test_torchrun_packs_the_same_shards_as_one_process(shards, tmp_path):
    arguments = f"'{shards.parent}/in', '{tmp_path}', {FIELDS}, shard_bytes=100_000"
    program = f"import l3codec; l3codec.pack({arguments}, part='auto')"
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=3",
    ]
    subprocess.run([*torchrun, "--no-python", sys.executable, "-c", program], check=True)
    ours, theirs = (
        {path.name: path.read_bytes() for path in folder.iterdir()} for folder in (tmp_path, shards)
    )
    assert ours == theirs


def test_an_interrupted_pack_resumes_and_unpacks(tmp_path):
    source, shards = write_streets(tmp_path / "in"), tmp_path / "shards"
    (source / "labels/03.txt").unlink()

    def interrupt(done, total):
        assert 0 < done <= total
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        l3codec.pack(source, shards, FIELDS, shard_bytes=100_000, progress=interrupt)
    with pytest.warns(UserWarning, match="unpaired files: 2"):
        report = l3codec.pack(source, shards, FIELDS, shard_bytes=100_000)
    assert (report.samples, report.unpaired) == (SAMPLES - 1, ["images/03.png", "masks/03_ids.png"])

    assert l3codec.unpack(shards, tmp_path / "out").files == 3 * SAMPLES - 1
    np.testing.assert_array_equal(Image.open(tmp_path / "out/images/05.png"), picture(5))
    with pytest.raises(l3codec.DataError, match="exists"):
        l3codec.unpack(shards, tmp_path / "out")


def test_a_dataset_gives_any_sample(shards):
    dataset = pickle.loads(pickle.dumps(l3codec.Dataset(shards)))
    assert (len(dataset), dataset.fields) == (SAMPLES, list(FIELDS))
    assert (dataset[-1]["key"], dataset[4]["label"]) == ("20", b"label 4")
    np.testing.assert_array_equal(dataset[4]["image"], picture(4))
    with pytest.raises(IndexError):
        dataset[SAMPLES]
    with pytest.raises(FileNotFoundError, match="missing"):
        l3codec.Dataset(shards / "missing")
