#!/bin/sh
# The first process of new mount and pid namespaces. It ends, and with it
# everything that sshd started, when its stdin is closed.
set -eu
dir=$1 sshd=$2 small_dir=$3 small_bytes=$4 name=$5 home=$6 proc_options=$7
shift 7

mount -t proc -o "$proc_options" proc /proc
if [ -n "$name" ]; then
	echo "$name" >/proc/sys/kernel/hostname
	# The server's own folders may lie in the /tmp that is about to be covered.
	for folder in "$dir" "$home"; do
		case $folder in /tmp/*) mkdir -p "$dir$folder" && mount --bind "$folder" "$dir$folder" ;; esac
	done
	mount --rbind "$dir/tmp" /tmp
fi
for file in passwd group shadow; do
	[ ! -e "/etc/$file" ] || mount --bind "$dir/$file" "/etc/$file"
done
for folder in /run /var/log /etc/profile.d /usr/local/bin; do
	[ ! -d "$folder" ] || mount -t tmpfs -o mode=755 tmpfs "$folder"
done
mkdir -p /run/sshd
[ -z "$name" ] || mount --bind "$dir/programs" /usr/local/bin
[ "$small_bytes" = 0 ] || mount -t tmpfs -o "size=$small_bytes,mode=777" tmpfs "$small_dir"
for program; do
	[ ! -e "$program" ] || mount --bind /dev/null "$program"
done
[ ! -d "$dir/bin" ] || mount --bind "$dir/bin" /usr/bin

"$sshd" -D -e -f "$dir/sshd_config" || echo "sshd has ended" >&2 &
# Waiting for a child, the shell also reaps orphans.
(while read -r _; do :; done)
