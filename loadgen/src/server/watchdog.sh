# shellcheck shell=sh
# Ends a command and all that it started, as soon as stdin closes. The kernel closes it however
# loadgen ends. $1 marks the command's environment, $2 is the seconds from SIGTERM to SIGKILL, and the
# first line of stdin is the command's process group.
#
# A command that deploys something also has a teardown: $3 is its shell command, $4 its seconds, and $5 says what is
# left if it fails. The exit code is then 1.
#
# For a server, SERVEMARK_SERVER_SINCE is the Unix time at which its command began. Stdout is the command's log.

trap '' INT TERM HUP PIPE
# Whoever reads loadgen's stderr to its end thereby waits for the servers to be gone.
exec 3>&2 2>/dev/null
mark=$1
grace=$2
read -r group || exit 0
read -r _

# A zombie holds nothing, and in a container it may never be reaped, so it does not count.
group_lives() {
    if [ -z "$group" ]; then
        false
    elif [ -d /proc/self/task ]; then
        grep -qsE "\) [^Z] [0-9]+ $group " /proc/[0-9]*/task/*/stat
    else
        kill -s 0 -- "-$group"
    fi
}

command_lives() {
    if [ -d /proc/self/task ]; then
        grep -qsF "$mark" "/proc/$group/environ"
    else
        kill -s 0 "$group"
    fi
}

# The group, and on Linux the processes that left it, as `timeout` and `setsid` do.
remaining() {
    group_lives && echo "-$group"
    grep -lsF "$mark" /proc/[0-9]*/environ | cut -d / -f 3
}

any_remains() {
    [ -n "$(remaining)" ]
}

# Fails if there is nothing to signal.
signal_all() {
    targets=$(remaining)
    for target in $targets; do kill -s "$1" -- "$target"; done
    [ -n "$targets" ]
}

# Waits up to $1 seconds for the test in the other arguments to fail, and fails if it does not.
wait_while() {
    deadline=$(($(date +%s) + $1))
    shift
    while "$@"; do
        [ "$(date +%s)" -le "$deadline" ] || return 1
        sleep 0.05
    done
}

# SIGTERM first: a server must free its GPU, and `docker run` must pass it on to its container.
end_all() {
    signal_all TERM || return 0
    wait_while "$grace" any_remains && return 0
    signal_all KILL
    echo "warning: a command was killed, $grace s after SIGTERM. If it had more to clean up, raise --stop-timeout" >&3
    sleep 0.2
    signal_all KILL
}

# Runs the teardown $1 for at most $2 seconds, and says in `failure` how it failed. What a teardown that ends in
# time leaves in the background may go on.
tear_down() {
    teardown_mark="SERVEMARK_TEARDOWN_OF=${mark##*_}"
    (
        trap - INT TERM HUP PIPE
        unset SERVEMARK_TEARDOWN_FOR
        exec env "$teardown_mark" /bin/sh -c "$1" 2>&1 3>&-
    ) &
    failure=
    if wait_while "$2" kill -s 0 $!; then
        wait $! || failure="failed (exit status: $?)"
    else
        kill -s KILL $!
        grep -lsF "$teardown_mark" /proc/[0-9]*/environ | cut -d / -f 3 | while read -r pid; do kill -s KILL "$pid"; done
        failure="did not end within $2 s (raise --stop-timeout)"
    fi
}

# `docker run --detach` prints the id of its container, on a line of its own. So a container is the command's own if the
# log has such a line, and the container is no older than the command.
remove_own_containers() {
    grep -axE '[0-9a-f]{64}' "/proc/$$/fd/1" | while read -r id; do
        created=$(docker container inspect --format '{{json .Created}}' "$id" | tr -d '"')
        if [ -n "$created" ] && [ "$(date -d "$created" +%s)" -ge "$SERVEMARK_SERVER_SINCE" ]; then
            docker rm --force --volumes "$id" >/dev/null
        fi
    done
}

if [ $# -gt 2 ]; then
    # What a command is just making could appear after the teardown. So it gets time to end, and if it has to be ended,
    # the teardown runs once more.
    if ! wait_while 10 command_lives; then
        end_all
        tear_down "$3" "$4"
        first_failure=$failure
        sleep 2
    fi
    tear_down "$3" "$4"
    # A second teardown may fail because the first left nothing.
    [ -n "${first_failure-none}" ] || failure=
    [ -z "$failure" ] || echo "warning: the teardown $failure. $5" >&3
    # The command ended long ago, so the number of its group may be another's by now.
    [ ! -d /proc/self/task ] || group=
fi
end_all
[ -z "${SERVEMARK_SERVER_SINCE-}" ] || remove_own_containers
[ -z "${failure-}" ]
