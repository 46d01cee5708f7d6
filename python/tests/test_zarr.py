"""The Zarr codec. It is only ever named here, so these tests need the installed package's entry point."""

import json
import threading
from pathlib import Path

import dask.array
import distributed
import numpy as np
import pytest
import xarray
import zarr

import l3codec
from l3codec import _zarr

pytestmark = pytest.mark.filterwarnings("ignore::zarr.errors.UnstableSpecificationWarning")

L3 = {"serializer": {"name": "l3"}, "compressors": None}
GOLDEN = Path(__file__).parents[2] / "tests/golden/v2/zarr"
# Each golden array has a type, a shape, and the shape and type of its one chunk's raster.
GOLDEN_ARRAYS = {
    "scalar": ("float64", (), (1, 32), "float64"),
    "line": ("datetime64[s]", (40,), (2, 32), "int64"),
    "volume": ("int16", (2, 3, 1, 16), (6, 16), "int16"),
    "bands": ("complex64", (2, 17, 3), (2, 17, 6), "float32"),
    "narrow": ("bool", (7, 5, 15), (2, 32, 15), "uint8"),
    "text": ("U2", (3,), (1, 32, 8), "uint8"),
}
TYPES = ["?", "u1", "i1", "u2", ">u2", "i2", "u4", ">i4", "u8", "i8", "f2", "f4", ">f4", "f8", ">f8", "c8"]
TYPES += [">c16", "M8[ns]", ">M8[D]", "m8[s]", "S5", "V3", [("a", "<i2"), ("b", "<f8")]]


def noise(shape, dtype):
    dtype = np.dtype(dtype)
    count = int(np.prod(shape)) * dtype.itemsize
    bits = np.random.default_rng(0).integers(0, 2 if dtype.kind == "b" else 256, count, np.uint8)
    return bits.view(dtype).reshape(shape)


def golden_values(dtype, shape):
    numbers = np.arange(int(np.prod(shape))).reshape(shape) * 7 % 11 - 3
    return (numbers * (1 + 2j) if dtype == "complex64" else numbers).astype(dtype)


def stored(store, values, **options):
    array = zarr.create_array(store, shape=values.shape, dtype=values.dtype, **{**L3, **options})
    array[...] = values
    return zarr.open_array(store)


def assert_same_bits(array, values):
    found = np.asarray(array[...])
    assert found.shape == values.shape
    assert found.astype(values.dtype).tobytes() == values.tobytes()


@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_every_type_keeps_its_bits_in_whole_and_edge_chunks(dtype):
    values = noise((9, 21), dtype)
    assert_same_bits(stored({}, values, chunks=(5, 17)), values)
    assert_same_bits(stored({}, values[0]), values[0])


@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
def test_nan_payloads_and_negative_zero_survive_padding(dtype):
    values = np.array([0x80000000, 0x7FC00123, 0xFFFFFFFF, 0x7F800001], dtype[0] + "u4").view(dtype)
    assert_same_bits(stored({}, values), values)


@pytest.mark.parametrize(
    "shape", [(), (1,), (33,), (1, 1), (50, 3), (4, 20, 3), (3, 1, 4, 2, 18), (2, 2**20 + 1), (2**20 + 1, 16)]
)
def test_any_rank_and_side(shape):
    values = np.resize(np.arange(1, 65, dtype=np.uint8).repeat(1001), shape)
    assert_same_bits(stored({}, values, chunks=shape), values)


@pytest.mark.parametrize(
    "options",
    [
        {"config": {"order": "F"}},
        {"filters": [zarr.codecs.TransposeCodec(order=(2, 0, 1))]},
        {"shards": (4, 20, 40)},
        {"compressors": "auto"},
        {"serializer": {"name": "l3", "configuration": {"mode": "paeth"}}},
    ],
    ids=str,
)
def test_layouts_and_partial_writes(options):
    values = np.asfortranarray(noise((5, 23, 41), "i2"))
    array = stored({}, values, chunks=(2, 10, 20), **options)
    array[1:4, 3:15, ::2] = values[1:4, 3:15, ::2] = 7
    assert_same_bits(array, values)


def test_a_damaged_or_foreign_chunk_is_refused(tmp_path, monkeypatch):
    array = stored(tmp_path, noise((20, 30), "u2"))
    chunk = tmp_path / "c/0/0"
    file = chunk.read_bytes()
    for damaged in (b"", file[:-1], file[:99] + bytes([file[99] ^ 1]) + file[100:]):
        chunk.write_bytes(damaged)
        with pytest.raises(l3codec.DataError, match=r"l3 chunk of \(20, 30\) uint16"):
            array[...]
    # Without a decoder, only a check of the header can give the error.
    monkeypatch.delattr(_zarr, "decode")
    for shape, dtype in [((30, 20), "u2"), ((20, 30), "i2"), ((2, 20, 30, 1), "u2")]:
        chunk.write_bytes(l3codec.encode(np.zeros(shape, dtype)))
        with pytest.raises(l3codec.DataError, match=r"should be \(1, 20, 30, 1\) of uint16"):
            array[...]


def test_bad_settings_and_types_are_refused_at_creation():
    for configuration, cause in [({"mode": "fast"}, "not 'fast'"), ({"level": 3}, "level")]:
        with pytest.raises(ValueError, match=cause):
            stored({}, np.ones(3), serializer={"name": "l3", "configuration": configuration})
    for dtype, shards in [(str, None), (str, (4,)), ("S4097", None)]:
        with pytest.raises(TypeError, match="fixed size"):
            zarr.create_array({}, shape=(4,), chunks=(2,), shards=shards, dtype=dtype, **L3)


def test_coding_leaves_the_event_loop_free(monkeypatch):
    threads = []

    def watched(work):
        return lambda *args, **options: threads.append(threading.current_thread()) or work(*args, **options)

    monkeypatch.setattr(_zarr, "encode", watched(_zarr.encode))
    monkeypatch.setattr(_zarr, "decode", watched(_zarr.decode))
    stored({}, np.ones(3))[...]
    assert len(threads) == 2
    assert not {"zarr_io", "MainThread"} & {thread.name for thread in threads}


@pytest.mark.parametrize("name", GOLDEN_ARRAYS)
def test_the_golden_store_is_read_and_its_layout_is_still_written(name, tmp_path):
    dtype, shape, *raster = GOLDEN_ARRAYS[name]
    values = golden_values(dtype, shape)
    assert_same_bits(zarr.open_array(GOLDEN / name, mode="r"), values)
    stored(tmp_path, values, chunks=shape)
    for folder in (GOLDEN / name, tmp_path):
        codecs = json.loads((folder / "zarr.json").read_text())["codecs"]
        assert codecs == [{"name": "l3", "configuration": {"mode": "dense"}}]
        samples = l3codec.decode(folder.joinpath("c", *"0" * len(shape)))
        assert [samples.shape, samples.dtype.name] == raster
        assert samples.tobytes().startswith(values.tobytes())


def test_xarray_on_a_cluster_of_processes(tmp_path):
    values = noise((4, 40, 50), "f4")
    dataset = xarray.Dataset({"heat": (("time", "y", "x"), dask.array.from_array(values, (2, 32, 32)))})
    options = dict(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster):
        dataset.to_zarr(tmp_path, encoding={"heat": L3}, consolidated=False)
        assert_same_bits(xarray.open_zarr(tmp_path, consolidated=False)["heat"].values, values)
    assert l3codec.info(tmp_path / "heat/c/1/1/1").shape == (64, 32)
