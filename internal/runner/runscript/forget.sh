#!/bin/sh
# Removes the kept folder $1, and the folders of .gpudev that this leaves empty.
dir=${1%/}
case $dir in /?*) ;; *) exit 0 ;; esac
# Renamed first, so that the keeper adds nothing meanwhile, and nobody recovers a part.
mv "$dir" "$dir.forgotten" 2>/dev/null
rm -rf "$dir.forgotten" "$dir" 2>/dev/null || rm -rf "$dir.forgotten" "$dir" || exit
while dir=${dir%/*}; do
	case $dir/ in */.gpudev/*) rmdir "$dir" 2>/dev/null || [ ! -e "$dir" ] || break ;; *) break ;; esac
done
exit 0
