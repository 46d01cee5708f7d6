"""Files that other programs wrote, which must come back as those programs see them."""

import tarfile
import warnings

import numpy as np
import OpenEXR
import pytest
import rasterio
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


def noise(shape, dtype):
    """Every bit pattern is as likely as any other, so floats include NaNs."""
    size = np.dtype(dtype).itemsize
    return np.random.default_rng(0).integers(0, 256, (*shape, size), np.uint8).view(dtype)[..., 0]


def bits(array):
    return array.shape, array.dtype.name, array.astype(array.dtype.newbyteorder("<")).tobytes()


def assert_all_come_back(folder, contents):
    """Checks that `pack` converts each file, and that `contents` finds the same in what `unpack` gives."""
    assert pack(folder).notes == []
    l3codec.unpack(folder / "shards", folder / "out")
    paths = list((folder / "in").iterdir())
    with tarfile.open(next((folder / "shards").glob("*.tar"))) as shard:
        assert sum(name.endswith(".l3") for name in shard.getnames()) == len(paths)
    for path in paths:
        assert contents(folder / "out" / path.name) == contents(path), path.name


def seen_by_tifffile(path):
    with tifffile.TiffFile(path) as file:
        page, [series] = file.pages[0], file.series
        colours = page.photometric, page.extrasamples, page.bitspersample, str(page.colormap)
        levels = [bits(level.asarray()) for level in series.levels]
        return levels, series.axes, colours, page.resolution, file.imagej_metadata, file.ome_metadata


def test_what_tifffile_writes_comes_back(source, tmp_path):
    planar = {"photometric": "minisblack", "planarconfig": "separate"}
    cases = [(noise((20, 30), dtype), {"byteorder": ">"}) for dtype in ("i1", "i2", "u4", "i8", "f2", "f8")]
    cases += [(noise((20, 30), "u2") >> (16 - n), {"bitspersample": n}) for n in (10, 12)]
    cases += [(noise((20, 30), "u1") >> (8 - n), {"bitspersample": n}) for n in (2, 6)]
    cases += [
        (noise((7, 20, 30), "f4"), {"compression": name, "predictor": True, "tile": (16, 16), **planar})
        for name in ("lzw", "zstd", "lzma")
    ]
    cases += [
        (GRAY > 99, {"bigtiff": True}),
        (np.dstack([noise((20, 30, 3), "u1"), np.full((20, 30), 255, "u1")]), {"compression": "webp"}),
        (GRAY, {"photometric": "palette", "colormap": noise((3, 256), "u2")}),
        (GRAY, {"photometric": "cfa"}),
        (noise((20, 30, 4), "u1"), {"photometric": "separated"}),
        (noise((20, 30, 4), "u2"), {"photometric": "rgb", "extrasamples": ["assocalpha"]}),
        (STACK, {}),
        (STACK, {"truncate": True}),
        (STACK, {"imagej": True, "byteorder": ">", "metadata": {"axes": "ZYX", "Labels": list("abcde")}}),
        (STACK, {"imagej": True, "truncate": True, "resolution": (2.5, 2.5), "metadata": {"unit": "um"}}),
    ]
    for number, (samples, options) in enumerate(cases):
        tifffile.imwrite(source / f"{number}.tif", samples, **options)
    with tifffile.TiffWriter(source / "pyramid.ome.tif") as file:
        file.write(STACK, subifds=1, tile=(16, 16), metadata={"axes": "CYX", "PhysicalSizeX": 0.3})
        file.write(STACK[:, ::2, ::2], subfiletype=1, tile=(16, 16))
    with tifffile.TiffWriter(source / "pyramid.tif") as file:
        file.write(STACK, subifds=1, resolution=(300, 300))
        file.write(STACK[:, ::2, ::2], subfiletype=1, resolution=(150, 150))
    pages = [Image.fromarray(GRAY + page) for page in range(3)]
    pages[0].save(source / "pillow.tif", save_all=True, append_images=pages[1:])
    assert_all_come_back(tmp_path, seen_by_tifffile)


def test_planes_without_a_directory_are_never_dropped(source, tmp_path):
    with tifffile.TiffWriter(source / "a.tif") as file:
        file.write(STACK[0])
        file.write(STACK, truncate=True)
    np.testing.assert_array_equal(l3codec.Dataset(source)[0]["image"][..., 0], [STACK[0], *STACK])

    tifffile.imwrite(source / "a.tif", STACK, imagej=True)
    with tifffile.TiffFile(source / "a.tif") as file:
        link = file.pages[1].offset + 2 + 12 * len(file.pages[1].tags)
    with open(source / "a.tif", "r+b") as file:
        file.seek(link)
        file.write(bytes(4))
    with pytest.raises(l3codec.DataError, match="does not list"):
        l3codec.Dataset(source)[0]


def seen_by_gdal(path):
    with rasterio.open(path) as file:
        place = file.crs, file.transform, file.nodata
        bands = file.descriptions, file.colorinterp, file.interleaving
        return bits(file.read()), place, bands, file.tags(), file.overviews(1)


def test_what_gdal_writes_comes_back(source, tmp_path):
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(10, 0, 5e5, 0, -10, 4e6), "nodata": 7}
    cases = [
        ("u2", {}),
        ("i2", {"interleave": "band", "compress": "lzw", "predictor": 2, "endianness": "big"}),
        ("f4", {"tiled": True, "compress": "zstd", "predictor": 3}),
        ("u1", {"driver": "COG", "blocksize": 128}),
    ]
    for number, (dtype, options) in enumerate(cases):
        size = {"width": 270, "height": 150, "count": 3, "dtype": np.dtype(dtype).name}
        with rasterio.open(source / f"{number}.tif", "w", **size, **place, **options) as file:
            file.write(noise((3, 150, 270), dtype))
            file.set_band_description(1, "near infrared")
    with rasterio.open(source / "0.tif", "r+") as file:
        file.build_overviews([2, 4], rasterio.enums.Resampling.average)
    assert_all_come_back(tmp_path, seen_by_gdal)


def seen_by_openexr(path):
    found = []
    for part in OpenEXR.File(str(path), separate_channels=True).parts:
        header = part.header.items()
        found.append(
            {name: str(value) for name, value in header if name not in ("compression", "chunkCount")}
        )
        found.append({name: bits(channel.pixels) for name, channel in part.channels.items()})
    return found


def test_what_openexr_writes_comes_back(source, tmp_path):
    def channels(**types):
        return {name: np.ascontiguousarray(noise((20, 30), dtype)) for name, dtype in types.items()}

    window = np.array([-5, 7], "i4"), np.array([24, 26], "i4")
    header = {"compression": OpenEXR.PIZ_COMPRESSION, "owner": "nobody", "dataWindow": window}
    OpenEXR.File(header, channels(R="f2", G="f2", B="f2")).write(str(source / "window.exr"))
    OpenEXR.File({}, channels(Y="f2", Z="f4", id="u4")).write(str(source / "mixed.exr"))
    views = [OpenEXR.Part({"view": view}, channels(Y="f4"), view) for view in ("left", "right")]
    OpenEXR.File(views).write(str(source / "stereo.exr"))
    assert_all_come_back(tmp_path, seen_by_openexr)
    with tarfile.open(next((tmp_path / "shards").glob("*.tar"))) as shard:
        assert l3codec.info(shard.extractfile("mixed.image.l3").read()).band_names == ["Y", "Z", "id"]


def test_what_numpy_writes_comes_back(source, tmp_path):
    arrays = [GRAY > 99, noise((20, 30, 1), ">i2"), noise((1, 20, 30, 3), "f8"), noise((3, 20, 30), "f2").T]
    for number, array in enumerate(arrays):
        np.save(source / f"{number}.npy", array)
    assert_all_come_back(tmp_path, lambda path: bits(np.load(path)))


def test_a_file_that_would_not_come_back_keeps_its_bytes(source, tmp_path):
    Image.fromarray(picture(0)).save(source / "lossy.tif", compression="jpeg")
    Image.fromarray(GRAY).save(source / "mask.gif")
    tifffile.imwrite(source / "wavelets.tif", GRAY, compression="jpeg2000")
    with pytest.warns(UserWarning, match="will not load: 1"):
        report = l3codec.pack(source, tmp_path / "shards")
    assert (report.failed, report.unloadable) == ([], 1) and "JPEG 2000" in repr(report)
    l3codec.unpack(tmp_path / "shards", tmp_path / "out")
    for path in source.iterdir():
        assert path.read_bytes() == (tmp_path / "out" / path.name).read_bytes()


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


def test_arrays_and_depth_maps_beside_photographs_do_not_become_the_samples(source, tmp_path):
    depth = noise((40, 50), "f4")
    Image.fromarray(picture(0)).save(source / "a.png")
    Image.fromarray(GRAY).save(source / "a.gif")
    for name in ("a.npy", "a_depth.npy"):
        np.save(source / name, depth)
    with pytest.warns(UserWarning, match="a.gif"), pytest.warns(UserWarning, match="2 .npy files are in no"):
        [sample] = l3codec.Dataset(source)
    assert np.array_equal(sample["image"], picture(0))

    fields = {"image": "*.png", "depth": "*_depth.npy"}
    pack(tmp_path, fields=fields)
    for dataset in (l3codec.Dataset(source, fields), l3codec.Dataset(tmp_path / "shards")):
        assert dataset[0]["depth"] == (source / "a_depth.npy").read_bytes()
        [batch] = Loader(dataset, 1, {"depth": Field(1, "float32")}, tensors="numpy")
        assert batch["depth"].tobytes() == depth.tobytes()


def test_a_cmyk_tiff_never_passes_for_rgb(source, tmp_path):
    inks = noise((20, 30, 4), "u1")
    tifffile.imwrite(source / "print.tif", inks, photometric="separated")
    pack(tmp_path)
    for take in (list, lambda loader: loader.dataset[0]):
        with pytest.raises(ValueError, match="CMYK"):
            take(Loader(tmp_path / "shards", 1, tensors="numpy"))
    [batch] = Loader(tmp_path / "shards", 1, {"image": Field(4, order="hwc")}, tensors="numpy")
    assert np.array_equal(batch["image"][0], inks)
