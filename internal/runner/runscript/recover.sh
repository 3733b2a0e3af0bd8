#!/bin/sh
# Fills the run folder $1 from the kept folder $2, unless it has a job.
set -e
umask 077
[ -d "$2/jobs/run" ] && [ ! -d "$1/jobs/run" ] || exit 0
mkdir -p "$1/jobs" "$1/run"
cd "$1"
stage=recovering.$$
trap 'rm -rf "$stage"' EXIT
mkdir -p "$stage/jobs/run" "$stage/run"
for file in "$2"/jobs/run/* "$2"/run/*; do
	[ -f "$file" ] || continue
	cat "$file" >"$stage/${file#"$2"/}"
	# Some cps drop the fraction of a second.
	touch -r "$file" "$stage/${file#"$2"/}"
done
# An empty token marks no process, and a job that was waited for keeps no machine alive.
for name in token waited stdout stderr; do true >>"$stage/jobs/run/$name"; done
mv -f "$stage"/run/* run
# The job appears whole. This fails if another client was first.
mv "$stage/jobs/run" jobs 2>/dev/null || [ -d jobs/run ]
