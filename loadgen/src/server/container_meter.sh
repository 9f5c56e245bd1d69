# shellcheck shell=sh
# Runs in a container. For each line of stdin, it prints its cgroup's CPU time in microseconds, and its bytes of
# anonymous and of mapped memory. It starts no process, which would itself add to that time.

field() {
    value=
    while read -r key number; do
        [ "$key" != "$2" ] || value=$number
    done <"/sys/fs/cgroup/$1"
}

read -r own </proc/self/cgroup
while read -r _; do
    # With the host's cgroup namespace, the files of version 2 would be those of the whole machine.
    if [ "$own" = 0::/ ]; then
        field cpu.stat usage_usec
        printf '%s ' "$value"
        field memory.stat anon
        printf '%s ' "$value"
        field memory.stat file_mapped
    else
        read -r nanoseconds </sys/fs/cgroup/cpuacct/cpuacct.usage || exit 1
        field memory/memory.stat total_rss
        printf '%s %s ' $((nanoseconds / 1000)) "$value"
        field memory/memory.stat total_mapped_file
    fi
    echo "$value"
done
