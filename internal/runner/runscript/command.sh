#!/bin/sh
# shellcheck disable=SC2016,SC2034,SC2154 # for the inner shell and eval; login.sh sets gpudev_home
# The wrapper around a run's command. Arguments: the run folder, the checkpoint folder, a shell
# line, a Python entry, the program that calls it, keeper.sh, stop.sh, and the keeper's arguments.
gpudev_dir=$1
gpudev_line=$3
export GPUDEV_RESULT="$gpudev_dir/run/result" GPUDEV_METRICS="$gpudev_dir/run/metrics"
# This shell outlives a signal, to wait for the command and report its status.
trap : HUP INT QUIT TERM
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
gpudev_body='exec >&4 2>&3 3>&- 4>&-; mkdir -p -- "./$2" || exit'
gpudev_body=$gpudev_body'; [ -z "$4" ] || exec "$(command -v python3 || echo python)" -c "$5" "$4"; set --; eval "$gpudev_line"'
# A shell's remark on a child that was killed does not belong in the user's log. This one's goes nowhere.
exec 3>&2 4>&1 2>/dev/null
case " $3" in
*[!A-Za-z_]trap[[:space:]]*)
	# This catches nothing, but cuts bash's remark to one word
	(command trap : KILL; eval "$gpudev_body")
	;;
*)
	# Within $( ) bash makes no remark, but seems to trap every signal. XCPU tells stop.sh that it has no trap of its own.
	trap : XCPU
	gpudev_status=$(eval "$gpudev_body")
	;;
esac
gpudev_status=$?
true >"$gpudev_dir/run/ended"
# A stop ends the shells above the trainer with TERM, and leaves the trainer's status in a name.
set +f
set -- "$gpudev_dir"/run/status.*
[ "$gpudev_status" != 143 ] || [ ! -e "$1" ] || gpudev_status=${1##*.}
exit "$gpudev_status"
