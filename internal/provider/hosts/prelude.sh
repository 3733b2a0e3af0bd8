#!/bin/sh
# shellcheck disable=SC2154,SC3045 # the client sets the variables; shells differ in the letter
# Runs before each command, after the login files.

# Linux ignores the limit on file locks, every child inherits it, and none can raise it.
# So it marks a process whatever that does to its session, parent and variables.
read -r gpudev_value <"$gpudev_folder/mark" && { ulimit -x "$gpudev_value" || ulimit -w "$gpudev_value"; }
export GPUDEV_HOST_SANDBOX="${gpudev_folder##*/}" GPUDEV_HOST_HOME="$gpudev_first" CUDA_VISIBLE_DEVICES="$gpudev_gpus"
[ ! -d "$gpudev_first/.conda/envs" ] || export CONDA_ENVS_PATH="${CONDA_ENVS_PATH:-$HOME/.conda/envs:$gpudev_first/.conda/envs}"
# After the marks, so that the sandbox's end either finds this shell or is seen by it.
[ -e "$gpudev_folder/open" ] || exit 126
unset gpudev_value gpudev_folder gpudev_gpus
