#!/bin/sh
export HOME=/root
: >~/.no_auto_tmux
[ ! -d /venv/main/bin ] || PATH=/venv/main/bin:$PATH
# sshd refuses keys that others own or may write to, and Vast.ai may leave them so whenever it writes them.
while sleep 1; do
	find ~ ~/.ssh ~/.ssh/authorized_keys -prune \( ! -user 0 -o -perm /22 \) -exec chmod go-w {} + -exec chown 0 {} +
done >/dev/null 2>&1 &
