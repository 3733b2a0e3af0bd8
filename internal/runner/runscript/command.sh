#!/bin/sh
# shellcheck disable=SC2016,SC2154 # for the inner shell; login.sh sets gpudev_home
# The wrapper around a run's command. Arguments: the run folder, the checkpoint folder, a shell
# line, a Python entry, the program that calls it, keeper.sh, stop.sh, and the keeper's arguments.
gpudev_dir=$1
gpudev_line=$3
export GPUDEV_RESULT="$gpudev_dir/run/result" GPUDEV_METRICS="$gpudev_dir/run/metrics"
# This shell outlives a signal, to wait for the command and report its status.
trap : HUP INT QUIT TERM
# After the login's `trap -p`, bash's subshells seem to catch whatever this shell traps.
# XCPU tells stop.sh that they have no trap of their own.
case " $3" in *[!A-Za-z_]trap[[:space:]]*) ;; *) trap : XCPU ;; esac
# With no variable, session or parent of the job's, the keeper is not one of its processes.
(
	gpudev_keeper=$6 gpudev_stop=$7
	shift 7
	PATH=/usr/bin:/bin:/usr/local/bin:/run/current-system/sw/bin
	# shellcheck disable=SC2046 # macOS has no setsid
	command env -i PATH="$PATH" gpudev_keeper="$gpudev_keeper" gpudev_stop="$gpudev_stop" $(command -v setsid) \
		sh -c 'eval "$gpudev_keeper"' gpudev-keeper "$gpudev_dir" "$gpudev_home" "$@"
) </dev/null >/dev/null 2>&1
# A stop leaves "killed" and then looks for "pid", so one of the two sees the other.
{ echo $$ >"$gpudev_dir/run/pid"; } 2>/dev/null
[ ! -e "$gpudev_dir/jobs/run/killed" ] || exit 143
# This shell's remark on a child that was killed would quote these lines in the user's log.
exec 3>&2 2>/dev/null
(
	exec 2>&3 3>&-
	mkdir -p -- "./$2" || exit
	[ -z "$4" ] || exec "$(command -v python3 || echo python)" -c "$5" "$4"
	set --
	eval "$gpudev_line"
)
gpudev_status=$?
true >"$gpudev_dir/run/ended"
# A stop ends the shells above the trainer with TERM, and leaves the trainer's status in a name.
set +f
set -- "$gpudev_dir"/run/status.*
[ "$gpudev_status" != 143 ] || [ ! -e "$1" ] || gpudev_status=${1##*.}
exit "$gpudev_status"
