#!/bin/sh
# Functions for a script whose output is in parts, parted by $boundary.
# shellcheck disable=SC2154
part() { printf '\r\n--%s\r\n\r\n' "$boundary"; }
# Prints the file $1 from byte $2, counted from 1.
rest() {
	part
	[ ! -f "$1" ] || [ ! -s "$1" ] || tail -c "+$2" "$1" || [ ! -f "$1" ] || exit
}
# Prints up to $2 bytes of the file $1.
start() {
	part
	[ ! -f "$1" ] || head -c "$2" "$1" || exit
}
