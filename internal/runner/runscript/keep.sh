#!/bin/sh
# shellcheck disable=SC2154 # the keeper sets keep, and running.sh job
# Functions that copy from the run folder to the same names in the kept one.
# Only begin_keeping makes folders, so one that was forgotten stays so.
begin_keeping() {
	rm -rf "$keep/jobs" "$keep/run"
	mkdir -p "$keep/run" && touch "$keep/run/heartbeat" && mkdir -p "$keep/$job"
}
append() {
	[ -f "$1" ] || return 0
	true >>"$keep/$1" && size=$(wc -c <"$keep/$1") && tail -c "+$((size + 1))" "$1" >>"$keep/$1"
}
replace() {
	[ -f "$1" ] || return 0
	cmp -s "$1" "$keep/$1" || { cat "$1" >"$keep/partial" && mv -f "$keep/partial" "$keep/$1"; }
}
stamps() {
	for file; do
		[ ! -e "$file" ] || [ -e "$keep/$file" ] || touch -r "$file" "$keep/$file"
	done
}
# Fails if a log is incomplete. The order goes first, so that it never tells of more than the logs hold.
keep_progress() {
	stamps "$job"/answer.* run/started run/at-limit run/stopped
	append run/metrics
	append run/gpu
	append "$job/order"
	append "$job/stdout"
	whole=$?
	append "$job/stderr" && return "$whole"
}
flush() { sync "$keep/$job"/* "$keep"/run/* "$keep/$job" "$keep/run" "$keep/jobs" "$keep" "${keep%/*}"; }
# The outcome goes last, and only with the result: it says that all is there.
keep_end() {
	keep_progress || true >"$keep/$job/log-cut"
	stamps "$job/log-cut" run/cut run/ended
	replace run/metrics
	if replace run/result; then
		flush
		stamps "$job/killed" "$job"/exit.*
	fi
	rm -f "$keep/partial"
	flush
}
