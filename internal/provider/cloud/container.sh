#!/bin/sh
# Arguments: folder for the key, home folder, names of the variables with the machine's key and id.
mkdir -p "$1" /etc/profile.d /home
[ -e /home/dev ] || ln -s "$2" /home/dev
[ ! -e "$1/instance" ] || : >"$1/restarted"
# sshd passes none of the image's variables on, and CUDA and Python are found by them.
GPUDEV_CONTAINER=1 sh -c "unset $3 GPUDEV_PROOF PUBLIC_KEY HOME PWD OLDPWD SHLVL SHELL TERM USER LOGNAME _; export -p" >/etc/profile.d/00-gpudev.sh
umask 077
key=$(printenv "$3")
[ -z "$key" ] || echo "Authorization: Bearer $key" >"$1/header"
printenv GPUDEV_PROOF >"$1/proof"
printenv "$4" >"$1/instance"
