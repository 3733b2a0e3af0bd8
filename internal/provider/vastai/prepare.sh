#!/bin/sh
# Stores the script $2 as $1, unless that is there. Prints a line if the mark $3 exists.
[ -s "$1" ] || { printf '%s' "$2" >"$1.$$" && mv -f "$1.$$" "$1"; } || exit
[ ! -e "$3" ] || echo resumed
