# Re-runs the published recovery studies, and holds each to its `recovery.require`.
name: Coverage studies

on:
  workflow_dispatch:
  schedule:
    - cron: "17 3 * * 1"
  pull_request:
    paths: [rlpipe/**, configs/studies/**, requirements.txt, .github/workflows/coverage.yml]

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  shard:
    runs-on: ubuntu-latest
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        study: [r1, r2, r3, r4, r5, r6, r7, r9]
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with: {python-version: "3.11", cache: pip}
      - run: make install
      - run: .venv/bin/rlpipe recover configs/studies/${{ matrix.study }}.yaml --shard ${{ matrix.shard }}/4 --out shard
      - uses: actions/upload-artifact@v7
        with:
          name: shard-${{ matrix.study }}-${{ matrix.shard }}
          path: shard
          retention-days: 1

  merge:
    needs: shard
    if: ${{ !cancelled() }} # one study's failure must not hide the others' results
    runs-on: ubuntu-latest
    timeout-minutes: 20
    strategy:
      fail-fast: false
      matrix:
        study: [r1, r2, r3, r4, r5, r6, r7, r9]
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with: {python-version: "3.11", cache: pip}
      - run: make install
      - uses: actions/download-artifact@v8
        with:
          pattern: shard-${{ matrix.study }}-*
          path: shards
      - run: .venv/bin/rlpipe merge configs/studies/${{ matrix.study }}.yaml shards/* --out study
      - if: ${{ !cancelled() && hashFiles('study/summary.md') != '' }}
        run: cat study/summary.md >> "$GITHUB_STEP_SUMMARY"
      - if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.study }}
          path: |
            study
            !study/replicates
