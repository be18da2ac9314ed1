# Gates each pull request on four GPU runners. Copy it to .github/workflows/, and change the
# runner labels, the device and the step that builds the backend. hunt.yml is its nightly companion.
# Set the repository variable XCONFORM to what pip should install: a git+https address or a wheel.
name: Conformance

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read
  actions: read

env:
  XCONFORM: ${{ vars.XCONFORM }}

jobs:
  shard:
    runs-on: [self-hosted, linux]
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build the backend, and install xconform
        run: |
          python -m venv "$RUNNER_TEMP/venv"
          echo "$RUNNER_TEMP/venv/bin" >> "$GITHUB_PATH"
          "$RUNNER_TEMP/venv/bin/pip" install . "${XCONFORM:?set the repository variable XCONFORM}"
      - name: Run one shard
        timeout-minutes: 20
        env:
          SHARD: ${{ matrix.shard }}
        run: |
          mkdir out
          xconform run --device=cuda --shard="$SHARD/4" --baseline=baseline.toml \
            --results="out/shard-$SHARD.json" --junitxml="out/junit-$SHARD.xml"
      # The whole folder: a run that was killed leaves its finished cases in a .partial file.
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: shard-${{ matrix.shard }}
          path: out

  # Make this job the required check. GitHub counts a skipped job as passed, hence always().
  gate:
    needs: shard
    if: ${{ always() }}
    runs-on: ubuntu-latest
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - name: Install xconform without torch
        run: |
          pip install --no-deps "${XCONFORM:?set the repository variable XCONFORM}"
          pip install msgspec packaging tabulate
      - uses: actions/download-artifact@v5
        with:
          pattern: shard-*
          merge-multiple: true
          path: out
      - name: Merge the shards
        run: xconform merge out/shard-*.json --out results.json
      - uses: actions/upload-artifact@v4
        with:
          name: results
          path: results.json
      - name: Gate
        run: xconform check results.json --baseline=baseline.toml --whole
      - name: Show what changed since main
        if: ${{ !cancelled() && github.event_name == 'pull_request' }}
        continue-on-error: true
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          base=$(gh run list --workflow="$GITHUB_WORKFLOW" --branch=main --event=push \
            --status=success --limit=1 --json=databaseId --jq='.[0].databaseId')
          gh run download "$base" --name=results --dir=base
          xconform diff base/results.json results.json
