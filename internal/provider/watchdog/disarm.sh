#!/bin/sh
umask 077
mkdir -p "$1" && echo 0 >"$1/orphan"
