name: servemark
description: Benchmarks an LLM server, keeps the history on a branch, and names the commit that made it slower.

inputs:
  suite:
    description: The suite's TOML file.
    default: ci/nightly.toml
  version:
    description: The label of what is tested. The default is `git describe`.
  release:
    description: The label of the last release. The default is the newest earlier tag.
  comment:
    description: The number of the issue or pull request to comment on. The default is the event's pull request.
    default: ${{ github.event.pull_request.number }}
  branch:
    description: The branch that keeps the runs.
    default: servemark-data
  push:
    description: Whether to add the runs to that branch. The default is to add a schedule's, and those of any other commit of the default branch. Any other commit is measured against its merge base.
    default: ${{ github.event_name == 'schedule' || (!github.event.pull_request && github.ref == format('refs/heads/{0}', github.event.repository.default_branch) && 'auto') }}
  against:
    description: The branch to find that merge base with. The default is the pull request's target, or else the default branch.
  accept:
    description: An alert or a version whose regression is meant. It is accepted, and nothing is measured.
  acknowledge:
    description: An alert that somebody now owns. It stops failing the job, and nothing is measured.
  reason:
    description: Why it is accepted or acknowledged.
  pages:
    description: "Whether to publish the site with GitHub Pages, in place of whatever is there. The job needs `environment: github-pages`, `pages: write` and `id-token: write`."
    default: "false"
  site-url:
    description: Where the site is published, if a later step does that, so that notices link to it.
  webhook:
    description: A URL that gets the JSON of each change of state. Pass a secret.
  slack-webhook:
    description: The URL of a Slack incoming webhook. Pass a secret.
  token:
    description: The token to comment with.
    default: ${{ github.token }}

runs:
  using: composite
  steps:
    - id: source
      name: Identify the build
      shell: bash
      run: |
        cd "$GITHUB_ACTION_PATH"
        hash=$(find Cargo.* build.rs src datasets engine loadgen reports -type f -print0 | sort -z | xargs -0 cat | git hash-object --stdin)
        libc=$(getconf GNU_LIBC_VERSION 2>/dev/null | tr -d ' ' || true)
        echo "key=servemark-$RUNNER_OS-$RUNNER_ARCH-$libc-$hash" >>"$GITHUB_OUTPUT"

    - id: cache
      uses: actions/cache/restore@v5
      with:
        path: ${{ runner.temp }}/servemark
        key: ${{ steps.source.outputs.key }}

    - name: Build servemark
      if: steps.cache.outputs.cache-hit != 'true'
      shell: bash
      # In the user's checkout, rustup would obey the user's rust-toolchain.toml.
      working-directory: ${{ github.action_path }}
      run: cargo install --locked --path . --root "$RUNNER_TEMP/servemark"

    # Saved now, since a job that finds a regression fails, and would then save nothing.
    - if: steps.cache.outputs.cache-hit != 'true'
      uses: actions/cache/save@v5
      with:
        path: ${{ runner.temp }}/servemark
        key: ${{ steps.source.outputs.key }}

    - id: pages
      if: inputs.pages == 'true' && inputs.push != 'false'
      uses: actions/configure-pages@v5

    - id: job
      name: Measure, judge and post
      shell: bash
      env:
        SERVEMARK_SUITE: ${{ inputs.suite }}
        SERVEMARK_VERSION: ${{ inputs.version }}
        SERVEMARK_RELEASE: ${{ inputs.release }}
        SERVEMARK_BRANCH: ${{ inputs.branch }}
        SERVEMARK_PUSH: ${{ inputs.push }}
        SERVEMARK_AGAINST: ${{ inputs.against }}
        # The token of a fork or of Dependabot cannot comment, so its table goes to the job's summary alone.
        SERVEMARK_COMMENT: ${{ inputs.comment && github.actor != 'dependabot[bot]' && (!github.event.pull_request || github.event.pull_request.head.repo.full_name == github.repository) && format('{0}#{1}', github.repository, inputs.comment) || '' }}
        SLACK_WEBHOOK_URL: ${{ inputs.slack-webhook }}
        GITHUB_TOKEN: ${{ inputs.token }}
        SERVEMARK_WEBHOOK_URL: ${{ inputs.webhook }}
        SERVEMARK_SITE_URL: ${{ inputs.site-url || steps.pages.outputs.base_url }}
        ANSWER: ${{ inputs.accept && 'accept' || 'acknowledge' }}
        ALERT: ${{ inputs.accept || inputs.acknowledge }}
        REASON: ${{ inputs.reason }}
      run: |
        export PATH="$RUNNER_TEMP/servemark/bin:$PATH"
        if [[ -n $ALERT ]]; then
          SERVEMARK_PUSH=true exec "$GITHUB_ACTION_PATH/ci/nightly.sh" "$ANSWER" "$ALERT" "$REASON"
        fi
        exec "$GITHUB_ACTION_PATH/ci/nightly.sh"

    # The second folder exists only if the push failed. Enterprise Server does not take this version's artifacts.
    - if: always() && github.server_url == 'https://github.com'
      uses: actions/upload-artifact@v6
      with:
        name: site-of-${{ github.job }}-${{ strategy.job-index }}
        path: |
          servemark-site
          servemark-site-runs
        if-no-files-found: ignore
        overwrite: true

    # A night that finds a regression fails, and its pages matter most.
    - id: site
      if: ${{ !cancelled() && steps.pages.outcome == 'success' && steps.job.outputs.pushes == 'true' && hashFiles('servemark-site/index.html') != '' }}
      uses: actions/upload-pages-artifact@v4
      with:
        path: servemark-site

    - if: ${{ !cancelled() && steps.site.outcome == 'success' }}
      uses: actions/deploy-pages@v4
