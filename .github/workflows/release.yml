name: Release

# It builds and tries the wheels and the programs. Publishing them is left to a maintainer.
on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: 1.95.0

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        # The program for Linux needs the glibc of its builder, so that is the oldest one on offer.
        os: [ubuntu-22.04, ubuntu-22.04-arm, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: tools/wheel dist
      - run: cargo install --locked --path . --root dist --no-track
      - name: Compress with the program, and decompress with the wheel
        run: |
          pip install dist/*.whl
          dist/bin/l3 compress README.md --mode learned -o "$RUNNER_TEMP/readme.l3z"
          l3 decompress "$RUNNER_TEMP/readme.l3z" -o - | cmp - README.md
      - uses: actions/upload-artifact@v4
        with:
          name: l3-${{ matrix.os }}
          path: dist
