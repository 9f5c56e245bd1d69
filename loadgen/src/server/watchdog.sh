# shellcheck shell=sh
# Ends a command and all that it started, as soon as stdin closes. The kernel closes it however
# loadgen ends. $1 marks the command's environment, $2 is the seconds from SIGTERM to SIGKILL, and the
# first line of stdin is the command's process group.

trap '' INT TERM HUP
# Whoever reads loadgen's stderr to its end thereby waits for the servers to be gone.
exec 3>&2 2>/dev/null
mark=$1
read -r group || exit 0
read -r _

# A zombie holds nothing, and in a container it may never be reaped, so it does not count.
group_lives() {
    if [ -d /proc/self/task ]; then
        grep -qsE "\) [^Z] [0-9]+ $group " /proc/[0-9]*/task/*/stat
    else
        kill -s 0 -- "-$group"
    fi
}

# The group, and on Linux the processes that left it, as `timeout` and `setsid` do.
remaining() {
    group_lives && echo "-$group"
    grep -lsF "$mark" /proc/[0-9]*/environ | cut -d / -f 3
}

signal_all() {
    targets=$(remaining)
    [ -n "$targets" ] || exit 0
    for target in $targets; do kill -s "$1" -- "$target"; done
}

# SIGTERM first: a server must free its GPU, and `docker run` must pass it on to its container.
signal_all TERM
deadline=$(($(date +%s) + $2))
while [ "$(date +%s)" -lt "$deadline" ]; do
    [ -n "$(remaining)" ] || exit 0
    sleep 0.05
done
signal_all KILL
sleep 0.2
signal_all KILL
