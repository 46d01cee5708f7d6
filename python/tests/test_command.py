"""The script `l3`, which the wheel installs."""

import os
import subprocess
import sys
from pathlib import Path

import l3codec


def l3(*arguments, **options):
    return subprocess.run([Path(sys.executable).with_name("l3"), *arguments], capture_output=True, **options)


def test_it_takes_pipes_and_names_that_are_not_text(tmp_path):
    data, path = b"no line break at the end", tmp_path / os.fsdecode(b"caf\xe9.l3z")
    assert l3("compress", "-", "-o", path, input=data).returncode == 0
    assert l3("decompress", path, "-o", "-").stdout == l3codec.decompress(path) == data


def test_its_exit_status_tells_a_failure_from_wrong_usage(tmp_path):
    missing, wrong = l3("info", tmp_path / "missing"), l3("info")
    assert (missing.returncode, wrong.returncode) == (1, 2)
    assert b"missing" in missing.stderr and b"Usage: l3 info" in wrong.stderr
