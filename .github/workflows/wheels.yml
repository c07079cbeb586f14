name: Wheels

on:
  workflow_dispatch:
  push:
    branches: [main]

permissions:
  contents: read

jobs:
  wheels:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-15, ubuntu-24.04]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - run: pipx run cibuildwheel --output-dir wheelhouse
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ matrix.os }}
          path: wheelhouse/*.whl

  swift:
    runs-on: macos-15
    steps:
      - uses: actions/checkout@v4
      - run: scripts/swift test
      - run: scripts/swift run examples
      - run: xcodebuild -scheme MPSGraphRuntime -destination generic/platform=iOS build

  metal:
    runs-on: macos-15
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: scripts/test
      - name: Run exported models through Core ML
        if: ${{ !cancelled() }}
        run: .venv/bin/python -m pytest tests/coreml/test_export_values.py -k core_ml_runs_it
      - if: ${{ !cancelled() }}
        run: .venv/bin/mpsgraph selftest --device metal --speed
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v4
        with:
          name: selftest-report
          path: mpsgraph-selftest.json
