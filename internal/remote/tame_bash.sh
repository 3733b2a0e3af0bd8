#!/bin/bash
# shellcheck disable=SC2154 # fresh_bash.sh sets gpudev_text, and login.sh the folders
# Login files are written for a person at a terminal. This makes them fit for a command.

# For the DEBUG trap: is a file about to end the shell, as after `tmux attach`, or replace it, as by `exec zsh`?
# In a function that is left to happen, since the caller does not expect a return.
gpudev_leaving() {
	[[ $BASH_SUBSHELL == 0 && ${FUNCNAME[1]-} == source ]] &&
		[[ $BASH_COMMAND == exit || $BASH_COMMAND == "exit "* || $BASH_COMMAND == "exec "[!0-9\<\>\&\{]* ]]
}
# `conda init` writes where only an interactive shell reads. Its hook, which starts Python, is too slow to run here.
gpudev_conda() {
	local file pattern=$'\n'' *\. "(/[^"]*/etc/profile\.d/conda\.sh)"'
	for file in "$gpudev_home"/.{ba,z}shrc "$gpudev_first"/.{ba,z}shrc; do
		[[ -f $file ]] || continue
		! declare -F conda || return
		gpudev_read "$file"
		# shellcheck disable=SC1090 # a file of the sandbox
		[[ $gpudev_text == *conda.sh* && $gpudev_text =~ $pattern ]] && command . "${BASH_REMATCH[1]}"
	done
}
gpudev_tame() {
	# Or the command's `wait` would wait for the login's daemons.
	disown -a
	# Printing to a closed stream fails only if there is a trap, which spares most logins a process.
	trap -p EXIT >&- && return
	eval "set -- $(trap -p EXIT)"
	# shellcheck disable=SC2064 # the old trap's text
	trap "{ $3"$'\n} >/dev/null 2>&1' EXIT
}
