# Runs the tests at each push and pull request, judges each pull request for new flakes (the gate), and searches the
# whole suite at night. It needs the repository variables FLAKESIFT_GIT and FLAKESIFT_REV: flakesift's git URL and a
# commit of it. With the secret FLAKESIFT_WEBHOOK, the night's findings go to their owners.
name: Tests

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

env:
  PROJECT_FOLDER: "."

jobs:
  flakesift:
    name: ${{ matrix.job }}
    strategy:
      fail-fast: false
      matrix:
        job: >-
          ${{ fromJSON(github.event_name == 'pull_request' && '["test", "gate"]'
          || github.event_name == 'push' && '["test"]' || '["night"]') }}
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    defaults:
      run:
        working-directory: ${{ env.PROJECT_FOLDER }}
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # to find where a pull request began
          persist-credentials: false

      - id: binary
        uses: actions/cache/restore@v4
        with:
          path: ~/.cargo/bin/flakesift
          key: flakesift-binary-${{ runner.arch }}-${{ vars.FLAKESIFT_REV }}
      - name: Install flakesift
        if: steps.binary.outputs.cache-hit != 'true'
        working-directory: ${{ runner.temp }} # where the project's own choice of Rust does not hold
        env:
          SOURCE: ${{ vars.FLAKESIFT_GIT }}
          REV: ${{ vars.FLAKESIFT_REV }}
        run: cargo install --locked --git "$SOURCE" --rev "$REV" flakesift
      - uses: actions/cache/save@v4 # now, since a job that fails saves nothing at its end
        if: steps.binary.outputs.cache-hit != 'true'
        with:
          path: ~/.cargo/bin/flakesift
          key: ${{ steps.binary.outputs.cache-primary-key }}
      - name: Allow the sandbox
        if: matrix.job != 'test'
        run: sudo sysctl --ignore --write kernel.apparmor_restrict_unprivileged_userns=0

      - name: Set the project up
        run: |
          python3 -m venv .venv && .venv/bin/pip install pytest --editable .
          if [ -d .venv ]; then echo "$PWD/.venv/bin" >>"$GITHUB_PATH"; fi

      # The night and the test job each keep a store, so that neither overwrites what the other has learnt meanwhile.
      - uses: actions/cache/restore@v4
        with:
          path: ${{ env.PROJECT_FOLDER }}/.flakesift
          key: flakesift-night-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: flakesift-night-
      - uses: actions/cache/restore@v4
        with:
          path: ${{ env.PROJECT_FOLDER }}/.flakesift-test
          key: flakesift-test-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: flakesift-test-
      - name: Join what is known
        continue-on-error: true
        run: if [ -d .flakesift-test ]; then flakesift merge .flakesift-test && rm -r .flakesift-test; fi

      - name: Run the tests
        if: matrix.job == 'test'
        run: |
          if [ -d .flakesift ]; then rm -rf .flakesift-test && mv .flakesift .flakesift-test; fi
          flakesift test --store .flakesift-test --markdown "$RUNNER_TEMP/flakesift.md" --annotations - -- .venv/bin/python -m pytest

      - name: Judge the change
        if: matrix.job == 'gate'
        run: >-
          flakesift run --changed-since "origin/$GITHUB_BASE_REF" --budget 30m
          --markdown "$RUNNER_TEMP/flakesift.md" --html "$RUNNER_TEMP/flakesift.html" --annotations -

      - name: Search the whole suite
        if: matrix.job == 'night'
        env:
          FLAKESIFT_WEBHOOK: ${{ secrets.FLAKESIFT_WEBHOOK }}
          FLAKESIFT_WEBHOOK_SECRET: ${{ secrets.FLAKESIFT_WEBHOOK_SECRET }}
        run: |
          flakesift run --budget 30m --deepen --fail-on none --allow-unfinished \
            --markdown "$RUNNER_TEMP/flakesift.md" --html "$RUNNER_TEMP/flakesift.html"
          flakesift quarantine release --dry-run

      - name: Show the findings
        if: ${{ !cancelled() }}
        run: if [ -f "$RUNNER_TEMP/flakesift.md" ]; then cat "$RUNNER_TEMP/flakesift.md" >>"$GITHUB_STEP_SUMMARY"; fi
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: flakesift-${{ matrix.job }}
          path: ${{ runner.temp }}/flakesift.*
          overwrite: true

      - name: Keep what is known
        if: ${{ !cancelled() && github.event_name != 'pull_request' }}
        uses: actions/cache/save@v4
        with:
          path: ${{ env.PROJECT_FOLDER }}/${{ matrix.job == 'test' && '.flakesift-test' || '.flakesift' }}
          key: flakesift-${{ matrix.job }}-${{ github.run_id }}-${{ github.run_attempt }}

  # Only this job may write, and it runs none of the project's code. A fork's token cannot comment.
  comment:
    needs: flakesift
    if: ${{ !cancelled() && github.event.pull_request.head.repo.full_name == github.repository }}
    runs-on: ubuntu-24.04
    permissions:
      pull-requests: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          pattern: flakesift-*
          path: reports
      - name: Update the pull request's comment
        env:
          GH_TOKEN: ${{ github.token }}
          ISSUES: repos/${{ github.repository }}/issues
          NUMBER: ${{ github.event.pull_request.number }}
          MARK: <!-- flakesift -->
        run: |
          { echo "$MARK"; find reports -name flakesift.md | sort --reverse | xargs cat; } >comment.md
          ours='.[] | select(.user.login == "github-actions[bot]" and (.body | startswith(env.MARK))) | .id'
          id=$(gh api --paginate "$ISSUES/$NUMBER/comments" --jq "$ours" | sed --quiet 1p)
          if [ -n "$id" ]; then
            gh api --silent --method PATCH "$ISSUES/comments/$id" --field body=@comment.md
          else
            gh api --silent "$ISSUES/$NUMBER/comments" --field body=@comment.md
          fi
