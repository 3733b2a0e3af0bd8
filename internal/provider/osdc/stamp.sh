#!/bin/sh
# Prints the disk's stamp, or replaces it with $1. A full disk is no reason to fail.
stamp=~/.gpudev-disk
if [ $# = 0 ]; then
	head -c 200 "$stamp" 2>/dev/null || :
elif printf '%s\n' "$1" >"$stamp.new" && mv -f "$stamp.new" "$stamp" && sync "$stamp" ~; then
	echo stamped
fi 2>/dev/null
