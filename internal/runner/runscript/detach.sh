#!/bin/sh
# Runs stop.sh ($1) on the other arguments, in a session of its own, so that a lost link does not end it.
trap '' HUP PIPE
export gpudev_stop="$1"
shift
# shellcheck disable=SC2016 # for the inner shell
failure=$($(command -v setsid) sh -c 'eval "$gpudev_stop"' gpudev-stop "$@" </dev/null 2>/dev/null) && exit
echo "${failure:-the stop was interrupted}" >&2
exit 1
