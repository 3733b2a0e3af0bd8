#!/bin/sh
# Arguments: folder, deadline, lifetime, orphan, first contact, lease, end line, watch.sh.
set -e
umask 077
mkdir -p "$1"
cd "$1"
put() { printf '%s\n' "$2" >".$1.$$" && mv -f ".$1.$$" "$1"; }
old=$(cat deadline 2>/dev/null) || :
if [ "$2" -gt "${old:-0}" ]; then
	put deadline "$2"
elif [ -z "$old" ] && [ "$3" -gt 0 ]; then
	put deadline $(($(date +%s) + $3))
fi
[ -e orphan ] || [ "$4" = 0 ] || put orphan "$4"
# In place, so that a full disk does not look like a dead owner.
[ -z "$6" ] || echo "$6" 1<>lease
# A process id alone may belong to something else after a restart.
pid=$(cat pid 2>/dev/null) || :
if [ -n "$pid" ] && grep -q gpudev-watch "/proc/$pid/cmdline" 2>/dev/null; then exit 0; fi
put end.sh "$7"
put gpudev-watch.sh "$8"
trap '' HUP
$(command -v setsid || :) sh gpudev-watch.sh "$5" </dev/null >>watch.log 2>&1 &
put pid $!
