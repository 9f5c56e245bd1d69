# shellcheck shell=sh
# Runs in a container, and describes the process that listens on the port $1, which is four hexadecimal digits.
# It prints these parts, each ended by a line that holds $2: the command line, the environment, the working directory,
# the CPUs, and a line of `ls -l` for each shared library.

sockets=$(cat /proc/net/tcp /proc/net/tcp6 2>/dev/null | while read -r _ address _ state _ _ _ _ _ inode _; do
    [ "${address##*:}:$state" != "$1:0A" ] || echo "socket:[$inode]"
done)
[ -n "$sockets" ] || exit 1

# Workers may share the socket of their parent, which has the lowest number.
main=
for process in /proc/[0-9]*; do
    files=$(ls -l "$process/fd" 2>/dev/null)
    for socket in $sockets; do
        case $files in
            *"$socket"*) if [ -z "$main" ] || [ "${process#/proc/}" -lt "${main#/proc/}" ]; then main=$process; fi ;;
        esac
    done
done
[ -n "$main" ] || exit 1

cat "$main/cmdline"
echo "$2"
cat "$main/environ"
echo "$2"
cd "$main/cwd" && pwd -P
echo "$2"
while read -r key value; do
    [ "$key" != Cpus_allowed_list: ] || echo "$value"
done <"$main/status"
echo "$2"
while read -r _ mode _ _ _ path; do
    case $mode:$path in
        *-packages/* | */lib-dynload/*) ;;
        r-xp:/*.so*) ls -lLn "$path" ;;
    esac
done <"$main/maps"
echo "$2"
