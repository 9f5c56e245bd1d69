name: nightly

on:
  schedule:
    # Off the hour, when GitHub is busiest and may drop a scheduled run.
    - cron: "17 2 * * *"
  workflow_dispatch:
    inputs:
      accept:
        description: An alert whose regression is meant, such as A-7. Leave both empty to measure.
      acknowledge:
        description: An alert that you now own.
      reason:
        description: Why.

permissions:
  contents: write
  issues: write

# GitHub keeps one waiting run in a group and cancels the one before it, so each answer has a group of its own.
concurrency: nightly-${{ (inputs.accept || inputs.acknowledge) && github.run_id || 'measure' }}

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
          acknowledge: ${{ inputs.acknowledge }}
          reason: ${{ inputs.reason }}
          comment: ${{ vars.NIGHTLY_ISSUE }}
          slack-webhook: ${{ secrets.SLACK_WEBHOOK_URL }}
