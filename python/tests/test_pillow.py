"""The Pillow plugin, and the libraries that open images through it."""

import io
import pickle
import subprocess
import sys
from pathlib import Path

import datasets
import imageio.v3 as imageio
import numpy as np
import pytest
import tifffile
import torchvision
from PIL import Image, ImageSequence, PngImagePlugin

import l3codec
from l3codec import _native

pytestmark = pytest.mark.filterwarnings("error:.*l3")

GOLDEN = Path(__file__).parents[2] / "tests/golden"
MODES = ["1", "L", "LA", "P", "RGB", "RGBA", "I;16", "I", "F"]


@pytest.fixture(autouse=True)
def registered():
    l3codec.register_pillow()


def picture(mode, seed=0, size=(37, 21)):
    image = Image.frombytes(mode, size, np.random.default_rng(seed).bytes(4 * size[0] * size[1]))
    if mode == "P":
        image.putpalette(np.random.default_rng(0).bytes(768))
    return image


def saved(image, format="L3", **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def opened(file):
    return Image.open(io.BytesIO(file))


def content(image):
    return image.mode, image.size, image.tobytes(), image.getpalette()


def test_importing_the_package_imports_neither_pillow_nor_zarr():
    program = "import sys, l3codec; print({'PIL', 'zarr'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "set()"


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("mode", MODES)
def test_modes_frames_and_metadata_are_exact(mode, count):
    frames = [picture(mode, seed) for seed in range(count)]
    exif = Image.Exif()
    exif[274] = 6
    info = {"icc_profile": b"profile", "exif": exif.tobytes(), "gamma": 0.5, "srgb": 0, "dpi": (254, 127)}
    image = opened(saved(frames[0], save_all=True, append_images=frames[1:], **info))
    assert (image.format, image.n_frames, image.info, image.getexif()[274]) == ("L3", count, info, 6)
    assert [content(frame) for frame in ImageSequence.Iterator(image)] == list(map(content, frames))
    assert content(pickle.loads(pickle.dumps(image))) == content(frames[-1])
    assert opened(saved(image)).info == info
    with pytest.raises(EOFError):
        image.seek(count)


def test_big_endian_samples_keep_their_values_and_the_mode_can_be_chosen():
    file = saved(picture("I;16B"), l3_mode="paeth")
    assert l3codec.info(file).mode == "paeth"
    assert np.array_equal(opened(file), picture("I;16B"))


@pytest.mark.parametrize(
    ("mode", "key"), [("P", 5), ("P", b"\x80\0\7"), ("1", 255), ("L", 9), ("RGB", (1, 2, 3))], ids=repr
)
def test_transparency_means_the_same_to_pillow_and_to_the_native_decoder(mode, key):
    image = picture(mode)
    image.info["transparency"] = key
    file = saved(image)
    assert opened(file).info == image.info
    shown = image.convert("LA" if mode in "1L" else "RGBA")
    assert np.array_equal(l3codec.decode(file, colors=True), shown)
    assert np.array_equal(opened(file).convert(shown.mode), shown)


def test_a_palette_with_alpha_is_kept():
    image = picture("RGBA").quantize(20)
    assert content(opened(saved(image)).convert("RGBA")) == content(image.convert("RGBA"))


@pytest.mark.parametrize("name", ["dense-gray1", "dense-gray2", "paeth-gray4", "palette", "learned-rgb8"])
def test_golden_images_show_their_colours(name):
    path = GOLDEN / f"v1/images/{name}.l3"
    shown = Image.fromarray(l3codec.decode(path, colors=True))
    with Image.open(path) as image:
        assert content(image.convert(shown.mode)) == content(shown)


@pytest.mark.parametrize("dtype", ["int8", "int16", "float16"])
def test_narrow_samples_are_widened(dtype):
    values = np.arange(-6, 6, dtype=dtype).reshape(3, 4)
    assert np.array_equal(opened(l3codec.encode(values)), values)


def test_what_pillow_cannot_hold_is_refused_or_named(tmp_path):
    for bands, dtype in [(3, "uint16"), (7, "uint8"), (1, "float64"), (1, "uint32"), (3, "float32")]:
        with pytest.raises(OSError, match=f"no mode for pixels of {bands} x {dtype}"):
            opened(l3codec.encode(np.zeros((2, 2, bands), dtype)))
    text = PngImagePlugin.PngInfo()
    text.add_text("Title", "a picture")
    picture("RGBA").save(tmp_path / "text.png", pnginfo=text)
    picture("RGB").convert("CMYK").save(tmp_path / "inks.tif")
    (tmp_path / "dim.pgm").write_bytes(b"P5 2 1 100\n\0\x64")
    tifffile.imwrite(tmp_path / "faded.tif", np.asarray(picture("RGBA")), extrasamples=["assocalpha"])
    assert _native.command(["encode", str(tmp_path)]) == 0
    for name, colors in [("inks", "CMYK"), ("faded", "premultiplied")]:
        with pytest.raises(OSError, match=colors):
            Image.open(tmp_path / f"{name}.l3")
    for name, unread in [("text", "PNG chunk tEXt"), ("dim", "maximum sample value")]:
        with pytest.warns(UserWarning, match=unread):
            Image.open(tmp_path / f"{name}.l3").load()
    with pytest.warns(UserWarning, match="overviews"):
        assert opened(l3codec.encode(picture("L"), overviews=True)).tobytes() == picture("L").tobytes()


def test_what_the_file_cannot_keep_is_refused_or_named():
    for mode in ["CMYK", "YCbCr", "LAB", "HSV", "PA", "RGBa", "RGBX"]:
        with pytest.raises(OSError, match=f"mode {mode}"):
            saved(Image.new(mode, (2, 2)))
    for other in [picture("L"), picture("P", size=(3, 3)), picture("RGB").quantize()]:
        with pytest.raises(OSError, match="must agree"):
            saved(picture("P"), save_all=True, append_images=[other])
    with pytest.raises(OSError, match="transparent colour"):
        saved(picture("F"), transparency=0)
    with pytest.warns(UserWarning, match="keep: comment$"):
        saved(opened(saved(picture("RGB"), "JPEG", comment="hello")))
    with pytest.warns(UserWarning, match="keep: TIFF tags$"):
        saved(opened(saved(picture("L"), "TIFF", description="hello")))
    with pytest.warns(UserWarning, match="later frames"):
        saved(picture("L"), save_all=True, append_images=[opened(saved(picture("L"), icc_profile=b"p"))])
    for format in ("PNG", "TIFF", "JPEG"):
        assert opened(saved(opened(saved(picture("RGB"), format)))).info == {}


def test_opening_reads_only_the_head_and_checks_for_a_bomb(monkeypatch):
    file = io.BytesIO(saved(picture("RGB")))
    assert (Image.open(file).size, file.tell()) == ((37, 21), 32)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with pytest.raises(Image.DecompressionBombError):
        Image.open(file)


@pytest.mark.parametrize("count", [1, 2])
def test_damage_anywhere_is_an_os_error(count):
    image = picture("L", size=(3, 2))
    file = saved(image, save_all=True, append_images=[image] * (count - 1), gamma=1)
    opened(file).verify()
    for at in range(len(file)):
        for damaged in (file[:at], file[:at] + bytes([file[at] ^ 1]) + file[at + 1 :]):
            with pytest.raises(OSError):
                opened(damaged).verify()


def test_frames_survive_saving_over_their_own_file(tmp_path):
    path, frames = tmp_path / "stack.l3", [picture("P", seed) for seed in range(3)]
    frames[0].save(path, save_all=True, append_images=frames[1:])
    with Image.open(path) as image:
        image.save(path, save_all=True)
    with pytest.raises(OSError, match="appended"):
        frames[0].save(path, append=True)
    with Image.open(path) as image:
        image.thumbnail((4, 4))
        image.seek(2)
        assert content(image) == content(frames[2])
        with pytest.warns(UserWarning, match="save_all"):
            image.save(path)


def test_imageio(tmp_path):
    path, stack = tmp_path / "a.l3", np.stack([picture("RGB", seed) for seed in range(2)])
    imageio.imwrite(path, stack[0], plugin="pillow")
    assert np.array_equal(l3codec.decode(path), stack[0])
    assert np.array_equal(imageio.imread(path), stack[0])
    imageio.imwrite(path, stack, plugin="pillow", l3_mode="paeth")
    assert np.array_equal(imageio.imread(path, plugin="pillow", index=...), stack)


def test_image_folder(tmp_path):
    (tmp_path / "cat").mkdir()
    picture("RGB").save(tmp_path / "cat/a.l3")
    folder = torchvision.datasets.ImageFolder(tmp_path, is_valid_file=lambda path: path.endswith(".l3"))
    assert [(content(image), label) for image, label in folder] == [(content(picture("RGB")), 0)]


def test_hugging_face_images(tmp_path):
    picture("P").save(path := tmp_path / "a.l3")
    rows = datasets.Dataset.from_dict({"image": [str(path)]}).cast_column("image", datasets.Image())
    assert content(rows[0]["image"]) == content(picture("P"))
    feature = datasets.Image()
    row = feature.encode_example(opened(path.read_bytes()))
    assert content(feature.decode_example(row)) == content(picture("P"))
