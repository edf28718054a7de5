# The targets that need no GPU. It is safe for forks: no secret, and a token that only reads.
name: Pull request

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

concurrency:
  group: pull-request-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  cpu-and-dry:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - uses: actions/cache/restore@v5
        id: cache
        with:
          path: |
            ~/.cache/pip
            ~/.cache/epcheck
          key: dry-${{ runner.arch }}-${{ hashFiles('constraints.txt', 'harness/**/*.py', 'models/**') }}
          restore-keys: dry-${{ runner.arch }}-
      # A step that times out still lets the results so far be uploaded. `exec` passes the signal on.
      - run: exec python run_tox.py -e dry -- --target cpu -n auto --out reports/run
        timeout-minutes: 25
      - name: Summary
        if: ${{ !cancelled() && hashFiles('reports/run/report.md') != '' }}
        run: cat reports/run/report.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        if: ${{ !cancelled() }}
        with:
          name: reports
          path: reports/run
          overwrite: true
      # actions/cache by itself would save nothing after a red run.
      - uses: actions/cache/save@v5
        if: ${{ !cancelled() && steps.cache.outcome == 'success' && steps.cache.outputs.cache-hit != 'true' }}
        with:
          path: |
            ~/.cache/pip
            ~/.cache/epcheck
          key: ${{ steps.cache.outputs.cache-primary-key }}
