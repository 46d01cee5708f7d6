"""Files that Pillow and tifffile write: the loader gives their pixels, and `unpack` all that they hold."""

import warnings

import numpy as np
import pytest
import tifffile
from conftest import picture
from PIL import Image

import l3codec
from l3codec import Field, Loader

GRAY = picture(0)[..., 0] // 16 * 16
STACK = np.stack([GRAY + plane for plane in range(5)])


def pack(folder, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return l3codec.pack(folder / "in", folder / "shards", **options)


@pytest.fixture
def source(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


@pytest.mark.parametrize("compression", [None, "lzw", "zlib", "packbits"])
@pytest.mark.parametrize("tile", [None, (32, 32), (16, 48)])
def test_tiffs_of_every_layout_give_their_samples(source, compression, tile):
    rows, columns = np.mgrid[:50, :70]
    images = [(columns // 9 + rows // 7).astype("u1"), picture(1), picture(2).astype(">u2") * 257]
    for number, image in enumerate(images):
        tifffile.imwrite(source / f"{number}.tif", image, compression=compression, tile=tile, rowsperstrip=7)
    dataset = l3codec.Dataset(source)
    for number, image in enumerate(images):
        np.testing.assert_array_equal(dataset[number]["image"], image)


def test_a_tiff_is_converted_only_if_all_of_it_comes_back(source, tmp_path):
    Image.fromarray(GRAY).save(source / "plain.tif", compression="tiff_lzw")
    tifffile.imwrite(source / "shaped.tif", picture(0)[..., [0, 1, 2, 0]], compression="zlib")
    Image.fromarray(GRAY).save(source / "dpi.tif", dpi=(600, 600))
    Image.fromarray(picture(0)).save(source / "lossy.tif", compression="jpeg")
    tifffile.imwrite(source / "size.ome.tif", GRAY, metadata={"axes": "YX", "PhysicalSizeX": 0.3})
    tifffile.imwrite(source / "stack.tif", STACK, truncate=True)
    tifffile.imwrite(source / "volume.tif", STACK, volumetric=True, photometric="minisblack")
    tifffile.imwrite(source / "bayer.tif", GRAY, photometric="cfa")
    with pytest.warns(UserWarning, match="will not load: 3; notes: 5"):
        report = l3codec.pack(source, tmp_path / "shards")
    assert (report.failed, report.unloadable) == ([], 3) and "its resolution" in repr(report)

    l3codec.unpack(tmp_path / "shards", tmp_path / "out")
    changed = [
        path.name
        for path in source.iterdir()
        if path.read_bytes() != (tmp_path / "out" / path.name).read_bytes()
    ]
    assert sorted(changed) == ["plain.tif", "shaped.tif"]
    with tifffile.TiffFile(tmp_path / "out/shaped.tif") as back:
        assert back.is_shaped and back.pages[0].software == "tifffile.py"
        assert back.pages[0].extrasamples == (tifffile.EXTRASAMPLE.UNASSALPHA,)
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "out/plain.tif"), GRAY)


def test_a_cmyk_jpeg_loads_as_it_does_in_pillow(source, tmp_path):
    rows, columns = np.mgrid[:40, :50]
    inks = np.stack([5 * columns, 6 * rows, 2 * (rows + columns), 200 - 3 * rows], -1).astype("u1")
    Image.frombytes("CMYK", (50, 40), inks.tobytes()).save(source / "print.JPEG", "jpeg")
    expected = np.array(Image.open(source / "print.JPEG").convert("RGB"), int)
    assert pack(tmp_path).notes == []
    [batch] = Loader(tmp_path / "shards", 1, {"image": Field(order="hwc")}, tensors="numpy")
    for found in (batch["image"][0], l3codec.Dataset(tmp_path / "shards")[0]["image"]):
        # Two JPEG decoders may round differently.
        assert np.abs(found - expected).max() <= 2


@pytest.mark.parametrize("content", [b"", bytes(999), b"P5 99 99 255\nx", b"BM"])
def test_a_damaged_image_is_an_error_and_never_bytes(source, tmp_path, content):
    name = "é" * 100
    Image.fromarray(GRAY).save(source / f"{name}.png")
    (source / f"{name}_mask.png").write_bytes(content)
    (source / f"{name}.txt").write_bytes(content)
    for fields in ({"image": "*.png", "mask": "*_mask.png"}, {"image": "*.png", "label": "*.txt"}):
        pack(tmp_path, fields=fields, force=True)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            datasets = [l3codec.Dataset(source, fields), l3codec.Dataset(tmp_path / "shards")]
        for dataset in datasets:
            if "label" in fields:
                assert dataset[0]["label"] == content
            else:
                with pytest.raises(l3codec.DataError, match="mask"):
                    dataset[0]


def test_what_would_train_wrongly_gets_a_warning(source, tmp_path):
    for name, samples in (("a", GRAY), ("c", GRAY.astype("u2") * 100)):
        (source / name).mkdir()
        Image.fromarray(samples).save(source / name / "0.png")
    (source / "b").mkdir()
    with pytest.warns(UserWarning, match='"b" holds no sample'):
        l3codec.Dataset(source, classes=True)
    with pytest.warns(UserWarning, match='"b" holds no sample'):
        l3codec.pack(source, tmp_path / "shards", classes=True)
    with pytest.warns(UserWarning, match="mixes 8-bit and 16-bit"):
        list(Loader(tmp_path / "shards", 2, tensors="numpy"))
    with pytest.warns(UserWarning, match="float16 cannot hold"):
        list(Loader(source / "c", 1, {"image": Field(1, "float16")}, tensors="numpy"))
