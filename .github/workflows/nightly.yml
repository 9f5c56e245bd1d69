name: nightly

on:
  schedule:
    # Off the hour, when GitHub is busiest and may drop a scheduled run.
    - cron: "17 2 * * *"
  workflow_dispatch:
    inputs:
      accept:
        description: A version whose loss is meant. Leave it empty to measure.

permissions:
  contents: write
  issues: write

concurrency: nightly

jobs:
  nightly:
    runs-on: ubuntu-latest
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v6
        with:
          # Tags name the versions, and an alarm is confirmed on an older commit.
          fetch-depth: 0
      - uses: ./
        with:
          accept: ${{ inputs.accept }}
          comment: ${{ vars.NIGHTLY_ISSUE }}
          slack-webhook: ${{ secrets.SLACK_WEBHOOK_URL }}
