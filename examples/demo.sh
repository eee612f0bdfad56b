#!/bin/sh
# Wrecks a scratch copy of this project inside a sandbox, and takes it back.
set -eu

repository=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export PATH="$repository/bin:$PATH" REDOUBT_HOME="$scratch/state"

mkdir "$scratch/project"
cd "$scratch/project"
cp -R "$repository/cmd" "$repository/docs" "$repository/README.md" .
echo API_KEY=not-a-real-key > .env

show() { printf '\n$ %s\n' "$1"; eval "$1"; }
fingerprint() { find . -type f -exec cksum {} + | sort; }
before=$(fingerprint)

show "redoubt run -- sh -c 'cat .env; echo oops > README.md; rm -rf cmd docs'"
show "redoubt diff --stat"
show "redoubt undo"

test "$(fingerprint)" = "$before"
printf '\nEverything is back, byte for byte.\n'
