#!/bin/sh
# Makes the run folder of the job $2, one of several on the machine whose own run folder is $1.
# With $3, it also keeps a job that was never started from starting.
umask 077
link=$1/runs/$2/jobs/run
[ -L "$link" ] || { mkdir -p "${link%/*}" && ln -sn "../../../jobs/$2" "$link"; } || [ -L "$link" ] || exit
[ -z "$3" ] || [ -d "$link" ] || ! { mkdir -p "$1/jobs" && mkdir "$1/jobs/$2"; } 2>/dev/null || true >"$link/waited"
