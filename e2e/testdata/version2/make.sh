#!/bin/sh
# make.sh REDOUBT OUT.tar.gz: has a redoubt program, with redoubtd beside it, write a small history, and packs its state folder.
# state.tar.gz is from the release that had database version 2, and never changes.
#
# All happens in /mnt, in namespaces of its own, so that no path is this machine's and a test can use the same ones.
# The token in the archive opens nothing but the archive's own sandbox.
set -eu
[ "${3-}" = inside ] || exec unshare -Urm sh "$0" "$(realpath "$1")" "$(realpath "$2")" inside
mount -t tmpfs none /mnt
mkdir -p /mnt/bin /mnt/project /mnt/home/.config/redoubt
cp "$1" "$(dirname "$1")/redoubtd" /mnt/bin
echo '{"checkpoints": {"keepDays": 0}}' >/mnt/home/.config/redoubt/policy.json
cd /mnt/project
run() { env -i HOME=/mnt/home REDOUBT_HOME=/mnt/state PATH=/usr/bin:/bin /mnt/bin/redoubt "$@"; }
api() { curl -fsS --unix-socket /mnt/state/gateway/socket "http://localhost$1" --json "$2"; }

echo first >notes
yes 'a line of a file that is too large to be kept in the database' | head -c 3000000 >large
seq 100000 | gzip -1 | head -c 70000 >dense
cksum dense large notes >/mnt/start.sums
run checkpoint --label start
run run -- sh -c 'echo second >notes; rm large dense; mkdir sub; ln -s ../notes sub/link; seq 3000'
run run -- sh -c 'echo mistake >notes'
run undo
run run -- sh -c 'echo third >notes'

run sandbox create --name dev --scratch --label team=data --env COLOUR=green
run sandbox python dev -c 'answer = {"early": [41]}; print("early", file=open("work", "w"))'
api /sandboxes/dev/rpc '{"jsonrpc": "2.0", "id": 1, "method": "state.checkpoint", "params": {"label": "early", "durable": true}}'
run sandbox python dev -c 'answer = {"late": [42]}; print("late", file=open("work", "w"))'
run sandbox exec dev -- sh -c 'echo cached >~/cache'
run sandbox fork dev --name try
run sandbox python try -c 'answer = "forked"; print("forked", file=open("work", "w"))'
api /api/v1/tokens '{"sandbox_id": "dev"}' | sed 's/.*"token":"\([^"]*\)".*/\1/' >/mnt/token
run sandbox stop try dev

gateway=$(cat /mnt/state/gateway/lock)
kill "$gateway"
flock /mnt/state/gateway/lock true
tar -czf "$2" --owner=0 --group=0 --numeric-owner --exclude=reserve --exclude=state/gateway -C /mnt state project home token start.sums
