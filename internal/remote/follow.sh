#!/bin/sh
# Waits for the job in the folder $1 to end. With $2 and $3, it meanwhile copies
# stdout and stderr from those bytes on, counted from 1. It ends with the mark
# "outcome,answer,size of stdout,size of stderr,cut", then the end of stderr, and a last mark.
cd "$1" 2>/dev/null || { gpudev_mark missing; exit; }
named() {
	for name in "$1".*; do
		[ -e "$name" ] && name=${name#*.} && return
	done
	name=
	return 1
}
size() { { [ -s "$1" ] && wc -c <"$1" || echo 0; } 2>/dev/null; }
# Another client may be starting it at this moment.
for _ in 1 2 3 4 5 6 7 8 9 10; do
	[ -e token ] || [ -e killed ] || sleep 1
done
if ! named exit && [ -p alive ]; then
	# Opening a FIFO to read would wait for a writer, so this is one for a moment.
	exec 5<>alive
	exec 6<alive 5>&- 7<&0
	helpers=
	if [ -n "$2" ]; then
		tail -c "+$2" -f stdout 2>/dev/null &
		helpers=$!
		tail -c "+$3" -f stderr >&2 2>/dev/null &
		helpers="$helpers $!"
	fi
	# shellcheck disable=SC2086 # process ids
	{
		# Input ends when the client has gone.
		{ read -r _ <&7; kill $helpers $$; } >/dev/null &
		read -r _ <&6
		kill $helpers $!
		wait
	} 2>/dev/null
fi
named exit || [ ! -e killed ] || name=137-signal
outcome=$name
named answer
cut=
[ ! -e log-cut ] || cut='cut'
gpudev_mark "$outcome,$name,$(($(size stdout))),$(($(size stderr))),$cut"
[ ! -s stderr ] || tail -c 2048 stderr >&2 2>/dev/null
gpudev_mark over
