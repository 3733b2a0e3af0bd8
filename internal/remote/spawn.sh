#!/bin/sh
# Starts a job, unless its folder ($1) exists. Other arguments: the working
# folder, the token, the script of the supervisor's sh, that shell's input, and
# "true" to record the order of the logs.
[ ! -d "$1" ] || exit 0
[ -e "$2" ] || { echo no-dir; exit; }
cd "$2" 2>/dev/null || { echo bad-dir; exit; }
mask=$(umask)
umask 077
[ -d "${1%/*}" ] || mkdir -p "${1%/*}" || exit
mkdir "$1" || { [ -d "$1" ]; exit; }
cd "$1" || exit
copies=
[ "$6" != true ] || copies='out.copy err.copy'
# The supervisor holds "alive" open, so its readers learn at once of its end, however that comes.
# shellcheck disable=SC2086 # two names, or none
if ! { mkfifo alive out err $copies && true >stdout && true >stderr && { [ -z "$copies" ] || true >order; } &&
	command exec 5<>alive && echo "$3" >token; }; then
	rm -rf "$1"
	exit 1
fi
umask "$mask"
# The supervisor frees itself by ending this subshell. After "&" the job would ignore SIGINT for good.
# Its input comes through a pipe, which keeps Env off the disk.
(
	printf %s "$5" | $(command -v setsid) sh -c "$4" sh "GPUDEV_COMMAND=$3"
	:
) </dev/null >/dev/null 2>&1
exit 0
