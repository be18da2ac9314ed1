# Hunts for an hour each night. Set it up as gate.yml. To make a finding part of the gate, commit
# the kept.jsonl of the artifact, and add --keep=kept.jsonl to the gate's runs.
name: Nightly hunt

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  hunt:
    runs-on: [self-hosted, linux]
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build the backend, and install xconform
        env:
          XCONFORM: ${{ vars.XCONFORM }}
        run: |
          python -m venv "$RUNNER_TEMP/venv"
          echo "$RUNNER_TEMP/venv/bin" >> "$GITHUB_PATH"
          "$RUNNER_TEMP/venv/bin/pip" install . "${XCONFORM:?set the repository variable XCONFORM}"
      - name: Hunt
        run: |
          xconform hunt --minutes=60 --device=cuda --baseline=baseline.toml \
            --keep=kept.jsonl --results=hunt.json
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: hunt
          path: |
            hunt.json
            kept.jsonl
            xconform-reproducers
