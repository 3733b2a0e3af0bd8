#!/bin/sh
# shellcheck disable=SC2154 # the keeper sets staging, work, dir, keep, collect and ended, and Job the rest
# Functions that send what a command has left to its bucket, if no client comes for it.
# $staging has a line with the command's Python, lines of NAME=value, an empty line, and the program.
run_stager() {
	cd "$work" && IFS= read -r python || exit
	while IFS= read -r setting && [ -n "$setting" ]; do export "${setting?}"; done
	# The command's own may be too old, or gone by now.
	"$python" -I -c 'f""' </dev/null || python=python3
	exec "$python" -I - "$dir"
}
overdue() { "$cut_staging" && [ "$(date +%s)" -ge $((ended + collect)) ]; }
# Succeeds once the bucket has confirmed everything. A Hold ends it, and so do ten minutes without progress.
stage() {
	[ -n "$staging" ] && exited || return
	# A client that is attached claims the machine meanwhile.
	for _ in 1 2 3 4 5; do
		unclaimed && ! overdue && sleep 1 || return
	done
	unclaimed || return
	printf '%s\n' "$staging" | run_stager &
	stager=$! idle=0
	while alive "$stager"; do
		if [ -e run/staging-beat ]; then rm -f run/staging-beat && idle=0; fi
		if ! unclaimed || overdue || [ $((idle += 1)) -gt 600 ]; then
			kill -KILL "$stager"
			[ "$idle" -le 600 ] || echo "it made no progress for ten minutes" >run/unstaged
			return 1
		fi
		sleep 1
	done
	wait "$stager" && return
	[ -s run/unstaged ] || echo "it has no working Python 3.6 or later" >run/unstaged
	return 1
}
# No client will see this disk again, and the copies have no secrets masked.
forget_attempts() {
	"$forget_staged" || return 0
	attempt=${keep##*-}
	while [ "$attempt" -gt 0 ]; do
		forget "${keep%-*}-$attempt"
		attempt=$((attempt - 1))
	done
}
