import pickle
import subprocess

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
