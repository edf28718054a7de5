# The real providers, on your own runners. It never runs for a pull request: a fork's code would
# run on them. The repository variable EPCHECK_GPU_RUNNERS lists them, with a tox environment each:
#   [{"name": "a100", "labels": ["self-hosted", "a100"], "tox": "tensorrt", "python": "python3"}]
# Without "python", setup-python installs one, but only on the systems that GitHub hosts.
name: GPU

on:
  push:
    branches: [main]
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: gpu-${{ github.ref }}

defaults:
  run:
    shell: bash # on Windows too, where the default is PowerShell

jobs:
  run:
    if: ${{ vars.EPCHECK_GPU_RUNNERS != '' }}
    name: ${{ matrix.runner.name }}
    strategy:
      fail-fast: false
      matrix:
        runner: ${{ fromJSON(vars.EPCHECK_GPU_RUNNERS) }}
    runs-on: ${{ matrix.runner.labels }}
    timeout-minutes: 240
    env:
      EPCHECK_RUNNER: ${{ matrix.runner.name }}
      INTERPRETER: ${{ matrix.runner.python || 'python' }}
      TOX_ENVIRONMENT: ${{ matrix.runner.tox }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        if: ${{ !matrix.runner.python }}
        with:
          python-version: "3.11"
      # A step that times out still lets the results so far be uploaded. `exec` passes the signal on.
      - run: exec "$INTERPRETER" run_tox.py -e "$TOX_ENVIRONMENT" -- --out reports/run
        id: run
        timeout-minutes: 220
      # After a failed checkout, a runner of your own still has the last run's reports.
      - name: Summary
        if: ${{ !cancelled() && steps.run.outcome != 'skipped' && hashFiles('reports/run/report.md') != '' }}
        run: cat reports/run/report.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() && steps.run.outcome != 'skipped' }}
        with:
          name: reports-${{ matrix.runner.name }}
          path: reports/run
          overwrite: true
