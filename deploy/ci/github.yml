# Copy this to .github/workflows/flakesift.yml, and set the repository variables FLAKESIFT_GIT and FLAKESIFT_REV
# to flakesift's git URL and a commit of it.
name: Flaky tests

on:
  pull_request:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  flakesift:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # to find where a pull request began
          persist-credentials: false

      - id: binary
        uses: actions/cache@v4
        with:
          path: ~/.cargo/bin/flakesift
          key: flakesift-binary-${{ runner.arch }}-${{ vars.FLAKESIFT_REV }}
      - name: Install flakesift
        if: steps.binary.outputs.cache-hit != 'true'
        env:
          SOURCE: ${{ vars.FLAKESIFT_GIT }}
          REV: ${{ vars.FLAKESIFT_REV }}
        run: cargo install --locked --git "$SOURCE" --rev "$REV" flakesift
      - name: Allow the sandbox
        run: sudo sysctl --write kernel.apparmor_restrict_unprivileged_userns=0

      - name: Set the project up # as you do for its tests
        run: python3 -m venv .venv && .venv/bin/pip install pytest --editable .

      - name: Fetch what is known
        uses: actions/cache/restore@v4
        with:
          path: .flakesift
          key: flakesift-store-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: flakesift-store-

      - name: Judge the change
        if: github.event_name == 'pull_request'
        run: >-
          flakesift run --changed-since "origin/$GITHUB_BASE_REF" --budget 30m
          --markdown "$GITHUB_STEP_SUMMARY" --html "$RUNNER_TEMP/flakesift.html"

      - name: Judge the whole suite
        if: github.event_name != 'pull_request'
        run: flakesift run --budget 30m --deepen --markdown "$GITHUB_STEP_SUMMARY" --html "$RUNNER_TEMP/flakesift.html"
      - name: Keep what is known
        if: ${{ !cancelled() && github.event_name != 'pull_request' }}
        uses: actions/cache/save@v4
        with:
          path: .flakesift
          key: flakesift-store-${{ github.run_id }}-${{ github.run_attempt }}

      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: flakesift-report
          path: ${{ runner.temp }}/flakesift.html
