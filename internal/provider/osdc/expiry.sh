#!/bin/sh
# Repeats a round of pod.py ($2) in the background, unless that runs already in the run folder $1.
# The loop is in the shell, and the line in a variable, since people use `pkill -f python`.
umask 077
mkdir -p "$1" && cd "$1" || exit
pid=$(cat expiry-pid 2>/dev/null)
if [ -n "$pid" ] && grep -q gpudev-watch "/proc/$pid/cmdline" 2>/dev/null; then exit 0; fi
trap '' HUP
# shellcheck disable=SC2016,SC2046 # for the inner shell; setsid may be missing
env -i PATH="$PATH" HOME="$HOME" round="$2" $(command -v setsid) \
	sh -c 'while :; do sleep "$(eval "$round" || echo 5)"; done' gpudev-watch-expiry </dev/null >/dev/null 2>>expiry.log &
echo $! >expiry-pid
