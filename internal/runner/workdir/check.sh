#!/bin/sh
# Prints the linked files of the template $1 that have changed, by the awk program $2.
[ -d "$1/copy" ] || { printf '%s is not a template\n' "$1" >&2 && exit 1; }
[ -d "$1/link" ] || exit 0
export LC_ALL=C
cd -P "$1/link" && read -r tools <../stamps || exit
stamps "$tools" | awk "$2" ../stamps -
