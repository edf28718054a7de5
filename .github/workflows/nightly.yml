# Runs on each runner, joins the results, keeps them on the branch epcheck-history, and publishes
# the page, also when the night is red. Set the repository's Pages source to GitHub Actions.
# The repository variable EPCHECK_NIGHTLY_RUNNERS lists the runners; the default is one without a GPU:
#   [{"name": "a100", "labels": ["self-hosted", "a100"], "tox": "nightly-tensorrt", "python": "python3"}]
# Without "python", setup-python installs one, but only on the systems that GitHub hosts.
name: Nightly

on:
  schedule:
    - cron: "17 1 * * *"
  workflow_dispatch:
    inputs:
      accept:
        description: Accept the changes for the worse that the last night showed
        type: boolean

permissions: {}

concurrency:
  group: nightly

defaults:
  run:
    shell: bash # on Windows too, where the default is PowerShell

jobs:
  run:
    name: ${{ matrix.runner.name }}
    strategy:
      fail-fast: false
      matrix:
        runner: >-
          ${{ fromJSON(vars.EPCHECK_NIGHTLY_RUNNERS
          || '[{"name": "cpu", "labels": ["ubuntu-latest"], "tox": "nightly"}]') }}
    runs-on: ${{ matrix.runner.labels }}
    timeout-minutes: 330
    permissions:
      contents: read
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
      # A runner of your own keeps pip's and epcheck's caches in its home folder.
      - uses: actions/cache/restore@v5
        id: cache
        if: ${{ runner.environment == 'github-hosted' && runner.os == 'Linux' }}
        with:
          path: |
            ~/.cache/pip
            ~/.cache/epcheck
          key: ${{ matrix.runner.tox }}-${{ runner.arch }}-${{ hashFiles('constraints.txt', 'harness/**/*.py', 'models/**') }}
          restore-keys: ${{ matrix.runner.tox }}-${{ runner.arch }}-
      # A step that times out still lets the results so far be uploaded. `exec` passes the signal on.
      - run: exec "$INTERPRETER" run_tox.py -e "$TOX_ENVIRONMENT" -- --format none
        id: night
        timeout-minutes: 300
      - uses: actions/upload-artifact@v7
        # After a failed checkout, a runner of your own still has last night's file.
        if: ${{ !cancelled() && steps.night.outcome != 'skipped' }}
        with:
          name: night-${{ matrix.runner.name }}
          path: reports/nightly/results.json
          if-no-files-found: error
          overwrite: true
      # actions/cache by itself would save nothing after a red night.
      - uses: actions/cache/save@v5
        if: ${{ !cancelled() && steps.cache.outcome == 'success' && steps.cache.outputs.cache-hit != 'true' }}
        with:
          path: |
            ~/.cache/pip
            ~/.cache/epcheck
          key: ${{ steps.cache.outputs.cache-primary-key }}

  compare:
    needs: run
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    timeout-minutes: 20
    permissions:
      contents: write # the history's branch; only the two steps that say so get the token
    outputs:
      page: ${{ steps.page.outcome == 'success' && format('page-{0}', github.run_attempt) || '' }}
    env:
      BRANCH: epcheck-history
      REMOTE: ${{ github.server_url }}/${{ github.repository }}.git
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: python -m pip install --constraint constraints.txt .
      - uses: actions/download-artifact@v7
        with:
          pattern: night-*
          path: parts
      - name: Fetch the history
        id: fetch
        env:
          GH_TOKEN: ${{ github.token }}
        # Only a branch that isn't there starts a new history. Any other trouble stops the job.
        run: |
          gh auth setup-git
          found=$(git ls-remote --heads "$REMOTE" "$BRANCH")
          if [ -n "$found" ]; then
            git clone --quiet --depth 1 --branch "$BRANCH" "$REMOTE" history
          else
            git init --quiet --initial-branch "$BRANCH" history
          fi
      - name: Accept the last night's changes
        if: ${{ inputs.accept }}
        run: epcheck history history --accept
      - name: Compare with the last night
        id: merge
        env:
          EPCHECK_RUNNER: all # one history, whichever runners reported tonight
          RUNNERS: >-
            ${{ vars.EPCHECK_NIGHTLY_RUNNERS || '[{"name": "cpu"}]' }}
        # Even if no runner reported, tonight's page replaces last night's.
        run: |
          mapfile -t expected < <(jq --raw-output '"--runner=" + .[].name' <<< "$RUNNERS")
          mkdir -p parts
          status=0
          epcheck merge parts "${expected[@]}" --history history --out site || status=$?
          test -e site/report.html
          cp site/report.html site/index.html
          cat site/report.md >> "$GITHUB_STEP_SUMMARY"
          echo "status=$status" >> "$GITHUB_OUTPUT"
      - uses: actions/upload-pages-artifact@v5
        id: page
        with:
          name: page-${{ github.run_attempt }} # a rerun's second one of a name can't be deployed
          path: site
      - name: Keep the history
        # A trial run on another branch is compared with the history, and stays out of it.
        if: >-
          ${{ !cancelled() && steps.fetch.outcome == 'success'
          && (github.event_name == 'schedule' || github.ref_name == github.event.repository.default_branch) }}
        working-directory: history
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          git add --all
          git -c user.name='github-actions[bot]' \
            -c user.email='41898282+github-actions[bot]@users.noreply.github.com' \
            commit --quiet --allow-empty --message "Add the night of $(date -u +%F)"
          git push --quiet "$REMOTE" "HEAD:refs/heads/$BRANCH"
      - name: The night's verdict
        env:
          STATUS: ${{ steps.merge.outputs.status }}
        run: exit "$STATUS"

  publish:
    needs: compare
    if: >-
      ${{ !cancelled() && needs.compare.outputs.page != ''
      && (github.event_name == 'schedule' || github.ref_name == github.event.repository.default_branch) }}
    runs-on: ubuntu-latest
    timeout-minutes: 10
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.deploy.outputs.page_url }}
    steps:
      - uses: actions/deploy-pages@v5
        id: deploy
        with:
          artifact_name: ${{ needs.compare.outputs.page }}
