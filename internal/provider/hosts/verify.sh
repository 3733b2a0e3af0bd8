#!/bin/sh
# shellcheck disable=SC2154 # variables of place.sh
# Follows place.sh on each new connection to the sandbox $2, which then ends with it.
enter "$1"
[ "${2#*.}" = "$boot" ] || fail "the host has restarted"
# OpenSSH has a process for each connection. Another server's may be the parent of all logins.
if get "/proc/$PPID/comm" && [ "${value%-session}" = sshd ] && started "$PPID"; then
	touch "sandboxes/$2/links/$since.$PPID" 2>/dev/null
fi
[ -e "sandboxes/$2/open" ] || fail "the sandbox has ended"
