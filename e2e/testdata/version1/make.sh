#!/bin/sh
# make.sh REDOUBT OUT.tar.gz: has a redoubt program write a small history, and packs its state folder.
# state.tar.gz is from the release that had database version 1, and never changes.
set -eu
redoubt=$(realpath "$1") out=$(realpath "$2") root=/tmp/version1
mkdir "$root" "$root/home" "$root/project"
trap 'rm -rf "$root"' EXIT
cd "$root/project"
run() { env -i HOME="$root/home" REDOUBT_HOME="$root/state" PATH=/usr/bin:/bin "$redoubt" "$@"; }

echo first >notes
yes 'a line of a file that is too large to be kept in the database' | head -c 3000000 >large
seq 100000 | gzip -1 | head -c 80000 >dense
run checkpoint --label start
run run -- sh -c 'echo second >notes; rm large dense; mkdir sub; ln -s ../notes sub/link'
run run -- sh -c 'echo mistake >notes'
run undo
run run -- sh -c 'echo third >notes'
tar -czf "$out" --owner=0 --group=0 --exclude=reserve -C "$root/state" .
