#!/usr/bin/env bash
# Makes the image $1 from this machine's Python and shell, so that the tests need no registry.
set -euo pipefail

python=$(python3 -c 'import os, sys; print(os.path.realpath(sys.executable))')
library=$("$python" -c 'import os; print(os.path.dirname(os.__file__))')
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
chmod 755 "$root"

programs=("$python" /bin/sh /bin/cat /bin/ls)
mapfile -t needed < <(ldd "${programs[@]}" "$library"/lib-dynload/*.so | grep -oE '\s/\S+' | tr -d '\t ' | sort -u)
cp --parents --dereference "${programs[@]}" "${needed[@]}" "$root"
tar -c -C / --exclude={test,site-packages,idlelib,ensurepip,'config-*','*.opt-?.pyc'} "${library#/}" | tar -x -C "$root"
ln -s "$python" "$root/bin/python3"
mkdir -m 1777 "$root/tmp"
tar -c -C "$root" . | docker import --change 'ENV PATH=/bin' - "$1"
