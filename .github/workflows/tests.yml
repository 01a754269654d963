# Runs the tests on each system, and on Linux also with the lowest versions that pyproject.toml allows.
name: Tests

on:
  workflow_dispatch:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  linux:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        target: [test, test-lowest]
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with: {python-version: "3.11", cache: pip}
      - run: make ${{ matrix.target }}

  # Untested: neither job has been run yet.
  other-systems:
    runs-on: ${{ matrix.system }}
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        system: [macos-latest, windows-latest]
    env: {OMP_WAIT_POLICY: passive}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with: {python-version: "3.11", cache: pip}
      - run: python -m pip install --constraint requirements.txt --editable ".[dev]"
      - run: python -m pytest -q -n 2 --dist loadfile
