"""What the tests of the specifications share."""

import zlib
from pathlib import Path

import image_decoder
import pytest
import tensor_decoder

ROOT = Path(__file__).resolve().parents[2]
GOLDEN = ROOT / "tests/golden"


def golden(group):
    lines = (GOLDEN / "expected.txt").read_text().splitlines()
    found = [line.split(" ", 1) for line in lines if f"/{group}/" in line.split()[0]]
    assert found, f"expected.txt lists no {group}"
    return pytest.mark.parametrize(("name", "expected"), found, ids=[name for name, _ in found])


def read(name):
    return (GOLDEN / name).read_bytes()


def crc(data):
    return f"{zlib.crc32(data):08x}"


def assert_damage_is_refused(file, decode):
    for at in range(len(file)):
        flipped = file[:at] + bytes([file[at] ^ 1 << at % 8]) + file[at + 1 :]
        for damaged in (flipped, file[:at]):
            with pytest.raises((image_decoder.Refused, tensor_decoder.Refused)):
                decode(damaged)
