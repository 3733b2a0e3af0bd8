#!/bin/sh
# Moves a time in the run folder $1 to $3 seconds from now. It writes in place,
# into files that the keeper has made, since the disk may be full.
umask 077
cd "$1" || exit
now=$(date +%s)
case $2 in
stop)
	mkdir -p run && printf '%-47s\n' "$3 $now $$" 1<>run/stop-in
	;;
release)
	[ -s release-at ] || mv -f run/hold release-at 2>/dev/null
	at=0
	[ -z "$3" ] || at=$((now + $3))
	printf '%-15s\n' "$at" 1<>release-at
	;;
esac
