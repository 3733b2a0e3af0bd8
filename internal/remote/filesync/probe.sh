#!/bin/sh
# Prints what the machine has, a fact a line, then answers one line to time the link.
export LC_ALL=C
unset TAR_OPTIONS POSIXLY_CORRECT
exec 2>/dev/null
works() { "$@" </dev/null >/dev/null; }
if works find / -maxdepth 0 -readable -printf '%C@' && works stat --printf '%.9Z' / &&
	works tar -c --hard-dereference --warning=no-timestamp --format=gnu -f - -T /dev/null &&
	works dd iflag=skip_bytes,count_bytes status=none && works realpath -mz / &&
	works xargs -0 -r -a /dev/null true && echo a | grep -zq a; then
	echo gnu
fi
if works zstd -q -1 --single-thread; then echo codec zstd; elif works gzip -1; then echo codec gzip; fi
if works sha256sum; then echo hash sha256sum; elif works shasum -a 256; then echo hash shasum -a 256; fi
if works find -H / -prune -print0; then echo find; fi
if works perl -e 1; then echo perl; fi
echo "clock $(date +%s)"
read -r _
echo end
