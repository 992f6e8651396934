# Copy this to .github/workflows/, and put in your own models and boards.
# It expects a clone of dpuflow as a Git submodule in tools/dpuflow.
name: Models

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          submodules: true
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - name: Install dpuflow from its submodule
        run: pip install ./tools/dpuflow
      - name: Compile for each board
        run: >
          dpuflow check models/*.cfg
          --board zcu104 --board kv260 --board jetson-orin
          --max-latency 20 --max-subgraphs 1
          --baseline models/baseline.json --max-slowdown 2
          --junit results/check.xml -o results/check.json
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: check
          path: results
