#!/bin/sh
# The first thing that a container runs. Arguments: the mark that a login leaves, the run
# folder, seconds to wait for a login (0: no limit), and the line that gives the pod back.
give_back() {
	echo "gpudev: $1, so the pod is given back"
	umask 077
	cd "$(mktemp -d)" || exit
	echo "Authorization: Bearer $RUNPOD_API_KEY" >header
	echo "$RUNPOD_POD_ID" >instance
	while :; do
		(eval "$2")
		sleep 5
	done
}
[ "$(id -u)" = 0 ] || give_back "the image's user is not root" "$4"
# A restart usually erases the mark. If the files were kept, it is a loss only to a job that it cut short.
for job in "$2"/jobs/*/; do
	[ ! -d "$job" ] || ls "$job"exit.* >/dev/null 2>&1 || rm -f "$1"
done
if [ ! -e "$1" ]; then
	# A new host key tells the client of the restart. One from the image would also be no secret.
	rm -f /etc/ssh/ssh_host_*
	# Nothing here tells a restart from a first start, but only a first start gets a login.
	[ "$3" = 0 ] || { sleep "$3" && [ ! -e "$1" ] && give_back "nobody has logged in" "$4"; } &
fi
