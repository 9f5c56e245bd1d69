#!/usr/bin/env bash
# Makes the release archive from a wheel for this machine, so that both hold the same binaries.
#
#   scripts/archive.sh dist/servemark-*.whl
#
# It writes servemark-VERSION-SYSTEM-ARCHITECTURE.tar.gz beside the wheel, and prints its path.
set -euo pipefail

[[ $# == 1 && -f $1 ]] || { echo "error: name one wheel; \`maturin build --release --out dist\` makes it" >&2; exit 2; }
root=$(dirname "$0")/..
version=$(basename "$1" | cut -d- -f2)
name=servemark-$version-$(uname -s | tr '[:upper:]' '[:lower:]')-$(uname -m)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

python3 -m zipfile --extract "$1" "$work/wheel"
mkdir -p "$work/$name"/{bin,completions}
for command in loadgen report engine; do
  install -m 755 "$work"/wheel/*.data/scripts/$command "$work/$name/bin"
  "$work/$name/bin/$command" completions bash >"$work/$name/completions/$command.bash"
  "$work/$name/bin/$command" completions zsh >"$work/$name/completions/_$command"
  "$work/$name/bin/$command" completions fish >"$work/$name/completions/$command.fish"
done
cp -R "$root"/{README.md,LICENSE,docs,ci} "$work/$name"
archive=$(dirname "$1")/$name.tar.gz
tar -czf "$archive" -C "$work" "$name"
echo "$archive"
