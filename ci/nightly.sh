#!/usr/bin/env bash
# The nightly job, for any CI. Run it in a checkout, with loadgen and report on the PATH.
#
#   SERVEMARK_PUSH=true nightly.sh            measure, judge, bisect, post, keep the runs and build the site
#   nightly.sh                                measure a branch against its merge base, and post; keep nothing
#   nightly.sh acknowledge ALERT [REASON]     own a regression, so that it no longer fails the job
#   nightly.sh accept ALERT|LABEL [REASON]    make a regression the new standard
#   nightly.sh report ARGUMENT…               run any `report` command on the kept runs, and keep what it changes
#
# docs/nightly.md lists the variables. Exit 1: a regression, or a scenario that failed. Exit 2: an error, or the
# runs could not tell.
set -euo pipefail

fail() {
  echo "error: $*" >&2
  exit 2
}

suite=${SERVEMARK_SUITE:-ci/nightly.toml}
site=${SERVEMARK_SITE:-servemark-site}
remote=${SERVEMARK_REMOTE:-origin}
branch=${SERVEMARK_BRANCH:-servemark-data}

for program in git loadgen report; do
  command -v "$program" >/dev/null || fail "$program is not on the PATH; install it, or add its folder"
done
git_dir=$(git rev-parse --absolute-git-dir 2>/dev/null) || fail "this is no git checkout; run the job in one"

# The data branch has a folder and an index of its own, so the checkout is never touched.
data=$git_dir/servemark/data
index=$git_dir/servemark/index
unpushed=$git_dir/servemark/unpushed

# A night is pushed only when that is asked for, or from a schedule, which GitHub runs on the default branch alone.
is_scheduled() {
  [[ ${GITHUB_EVENT_NAME:-} == schedule ]] ||
    [[ ${CI_PIPELINE_SOURCE:-} == schedule && ${CI_COMMIT_BRANCH:-} == "${CI_DEFAULT_BRANCH:-}" ]]
}
pushes=false
if (($#)) || is_scheduled; then pushes=true; fi
pushes=${SERVEMARK_PUSH:-$pushes}
# An event such as a comment runs in the default branch's name, and may still have checked out a pull request.
if [[ $pushes == auto ]]; then
  git fetch --quiet --no-tags "$remote" HEAD || fail "cannot fetch the default branch of $remote; set SERVEMARK_PUSH"
  if git merge-base --is-ancestor HEAD FETCH_HEAD; then pushes=true; else pushes=false; fi
fi
[[ $pushes == true || $pushes == false ]] || fail "SERVEMARK_PUSH is \"$pushes\"; set it to true, false or auto"
[[ -z ${GITHUB_OUTPUT:-} ]] || echo "pushes=$pushes" >>"$GITHUB_OUTPUT"
if [[ $pushes != true ]]; then
  # Runs that are not to be kept stay out of the folder that a later job pushes.
  scratch=$(mktemp -d)
  data=$scratch/data index=$scratch/index
fi
export SERVEMARK_STORE=$data/runs

data_git() {
  GIT_INDEX_FILE=$index git -C "$data" --git-dir="$git_dir" --work-tree="$data" \
    -c core.autocrlf=false -c core.sparseCheckout=false "$@"
}

# Sets `tip` to the branch's newest commit, or to nothing if there is no such branch yet.
fetch_tip() {
  tip=$(git ls-remote "$remote" "refs/heads/$branch" | cut -f1) || return 1
  [[ -z $tip ]] || git fetch --quiet --no-tags "$remote" "refs/heads/$branch"
}

restore() {
  # To go on with an empty store would pass any version.
  fetch_tip || fail "cannot read the branch $branch of $remote; check the remote and its credentials"
  [[ -e $unpushed ]] || rm -rf "$data"
  mkdir -p "$SERVEMARK_STORE"
  data_git read-tree "${tip:---empty}"
  data_git checkout-index --all --force
  restored=$(data_git write-tree)
}

# Somebody may have answered an alert while a night was measured. The answer stays, and the next check adds what this
# night found.
keep_answers() {
  [[ ${command[0]} == night && -n $tip ]] || return 0
  local path
  data_git diff-tree -r -z --name-only --diff-filter=M "$restored" "$tip" -- runs/.alerts |
    while IFS= read -r -d '' path; do
      data_git ls-tree -z "$tip" -- "$path" | data_git update-index -z --index-info || return 1
    done
}

# Pushes the files that changed here on top of the branch, wherever another job has moved it since.
# It runs in a trap, where a bare `return` would give the status from before the trap.
push() {
  local ours commit attempt refused_at=none
  data_git add --force --all -- runs ':(exclude)*.partial' ':(exclude)*.partial/*' || return 1
  ours=$(data_git write-tree) || return 1
  [[ $ours != "$restored" ]] || return 0
  for attempt in {1..20}; do
    fetch_tip || return 1
    # Only a push that met another job's is worth repeating.
    [[ $tip != "$refused_at" ]] || return 1
    refused_at=$tip
    data_git read-tree "${tip:---empty}" &&
      data_git diff-tree -r -z --name-only "$restored" "$ours" | data_git update-index --add --remove -z --stdin &&
      keep_answers &&
      commit=$(data_git -c user.name="${GIT_AUTHOR_NAME:-servemark}" -c user.email="${GIT_AUTHOR_EMAIL:-}" \
        commit-tree --no-gpg-sign ${tip:+-p "$tip"} -m "$1" "$(data_git write-tree)") &&
      git push --quiet --no-verify "$remote" "$commit:refs/heads/$branch" &&
      return 0
    sleep "0.$((RANDOM % (attempt + 1)))"
  done
  return 1
}

# Runs however the job ends, so that an interrupted suite resumes on any machine.
keep() {
  local status=$?
  if [[ $pushes != true ]]; then
    rm -rf "$scratch"
    exit "$status"
  fi
  touch "$unpushed"
  if push "$1"; then
    rm "$unpushed"
    exit "$status"
  fi
  cp -R "$SERVEMARK_STORE" "$site-runs" || true
  fail "cannot push to $branch; give the job write access. The runs are in $site-runs, and the next job here pushes them"
}

# A shell passes no signal on by itself. GitHub kills a cancelled job after ten seconds, and a server may take as long
# to stop, so the push does not wait for it.
stop() {
  kill -TERM "$1" 2>/dev/null || true
  for _ in {1..20}; do
    kill -0 "$1" 2>/dev/null || break
    sleep 0.1
  done
  exit 130
}

# Runs the suite with these flags, and sets `measured` to its exit code. Servers and builds have no use for the tokens.
measure() {
  local child
  measured=0
  env -u GITHUB_TOKEN -u GH_TOKEN -u SLACK_WEBHOOK_URL -u SERVEMARK_WEBHOOK_URL loadgen suite "$suite" "$@" &
  child=$!
  trap 'stop "$child"' INT TERM
  wait "$child" || measured=$?
  trap - INT TERM
  ((measured <= 2)) || exit "$measured"
}

posts=()
[[ -z ${GITHUB_STEP_SUMMARY:-} ]] || posts+=(--summary)
[[ -z ${SERVEMARK_COMMENT:-} ]] || posts+=("--github=$SERVEMARK_COMMENT" "--comment-key=$branch")
[[ -z ${SLACK_WEBHOOK_URL:-} ]] || posts+=(--slack)

# GitHub and GitLab each say where the repository and the job are.
on_github=${GITHUB_REPOSITORY:+${GITHUB_SERVER_URL:-https://github.com}/$GITHUB_REPOSITORY}
export SERVEMARK_REPO_URL=${SERVEMARK_REPO_URL:-${on_github:-${CI_PROJECT_URL:-}}}
on_github=${on_github:+${GITHUB_RUN_ID:+$on_github/actions/runs/$GITHUB_RUN_ID}}
export SERVEMARK_JOB_URL=${SERVEMARK_JOB_URL:-${on_github:-${CI_JOB_URL:-}}}

# The store is on a branch, so advice must name this script, or the action that runs it. A published page gets no
# path from outside the checkout.
caller=${0#"$PWD"/}
[[ $caller != /* ]] || caller=${caller##*/}
[[ -z ${GITHUB_ACTION_PATH:-} ]] || caller=action
export SERVEMARK_CALLER=$caller

release=${SERVEMARK_RELEASE:-$(git describe --tags --abbrev=0 HEAD^ 2>/dev/null || true)}

night() {
  local version status=0
  version=${SERVEMARK_VERSION:-$(git describe --tags --always)}
  message="Add the runs of $version"

  measure "--label=$version" "--metadata=commit=$(git rev-parse HEAD)"
  # After an error there may be no new night, and the check must not pass on the one before.
  ((measured < 2)) || exit 2
  # The check that follows reads these runs, and gives their verdict again.
  measure --confirm "--release=$release"
  measure --bisect "--release=$release"
  ((measured < 2)) || status=2
  report check "--release=$release" ${posts[@]+"${posts[@]}"} || status=$?
  report prune "--keep-records=${SERVEMARK_KEEP_RECORDS:-90d}" >&2 || status=2
  report html "--release=$release" "--out=$site" || status=2
  return "$status"
}

# Accepts or acknowledges, sends the news, and brings the site up to date.
answer() {
  local status=0
  report "$1" "--reason=${3:-no reason given}" ${posts[@]+"${posts[@]}"} -- "$2" || status=$?
  report html "--release=$release" "--out=$site" || status=2
  return "$status"
}

# A commit that its target branch already has is no pull request, and is judged as a night is.
pull_request() {
  local target=${SERVEMARK_AGAINST:-} sides=(head-base head) status=0
  # After actions/checkout, another branch exists only under the remote's name, if it was fetched at all.
  if [[ -z $target ]] || ! git rev-parse --verify --quiet "$target^{commit}" >/dev/null; then
    target=${target:-${GITHUB_BASE_REF:-HEAD}}
    git fetch --quiet --no-tags "$remote" -- "${target#"$remote"/}" ||
      fail "cannot fetch $target, which this commit is to join; name a branch in SERVEMARK_AGAINST, or set SERVEMARK_PUSH=true"
    target=$(git rev-parse FETCH_HEAD)
  fi
  if git merge-base --is-ancestor HEAD "$target"; then
    night
    return
  fi
  export SERVEMARK_STORE=$scratch/pull-request
  measure "--against=$target" --label=head
  # The stored runs do not show a scenario that could not be measured, so a pass needs both exit codes.
  status=$measured
  # The suite has said why it measured nothing, as in a shallow checkout.
  compgen -G "$SERVEMARK_STORE/*" >/dev/null || return $((status > 0 ? status : 2))
  mkdir -p "$site"
  report diff "${sides[@]}" --format=html >"$site/index.html" || status=$?
  ((${#posts[@]} == 0)) || report post "${sides[@]}" "${posts[@]}" >/dev/null || status=$?
  return "$status"
}

case ${1:-} in
  "") if [[ $pushes == true ]]; then command=(night); else command=(pull_request); fi ;;
  accept | acknowledge)
    [[ -n ${2:-} ]] || fail "name the alert: nightly.sh $1 A-7 [REASON]"
    command=(answer "$@")
    ;;
  report) command=("$@") ;;
  *) fail "there is no command $1; give accept, acknowledge, report or none" ;;
esac
message=${*:1:2}
restore
trap 'keep "$message"' EXIT
"${command[@]}"
