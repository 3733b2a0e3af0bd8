#!/bin/sh
# Arguments: the run folder, a question, and the question's own.
case $2 in
read)
	[ -f "$1/$3" ] || exit 0
	if [ "$5" = -1 ]; then
		tail -c "+$4" "$1/$3"
	else
		tail -c "+$4" "$1/$3" | head -c "$5"
	fi
	;;
exists)
	[ ! -e "$3" ] || echo yes
	;;
esac
