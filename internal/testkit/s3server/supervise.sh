#!/bin/sh
# Usage: supervise.sh FOLDER FIRST_PORT LAST_PORT PROGRAM ARGUMENT...
# Runs the server until standard input ends, as it does however the caller dies, and then removes all its files.
# Prints a line if the server ends by itself.
folder=$1 port=$2 last=$3
shift 3
cd "$folder" || exit 1
trap '' PIPE HUP INT TERM

(
	"$@" >log 2>&1 </dev/null &
	echo $! >pid
	wait $!
	rm -f pid
	echo ended
) &
read -r _
while kill -0 $! 2>/dev/null && [ ! -s pid ]; do sleep 0.1; done
[ ! -s pid ] || kill -KILL "$(cat pid)"
wait

# SeaweedFS puts these in /tmp whatever it is told.
while [ "$port" -le "$last" ]; do
	rm -f /tmp/seaweedfs-*-grpc-"$port".sock
	port=$((port + 1))
done
cd / && rm -rf "$folder"
