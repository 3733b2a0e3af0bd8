#!/bin/sh
# Stands for python and pip in a local sandbox. The supervisor sets these above it.
: "${tools:?}" "${venv:?}" "${base:?}" "${caller_home?}" "${caller_dir?}" "${caller_path?}" "${pyenv_version?}"
name=${0##*/}
if [ ! -e "$tools/.ready" ] || [ ! -e "$venv/origin" ]; then
	# A version manager picks the interpreter by these, as it would for the caller.
	(
		cd "$caller_dir" 2>/dev/null || :
		unset PYTHONPATH PYTHONHOME PYTHONUSERBASE PYTHONNOUSERSITE
		HOME=$caller_home PYENV_VERSION=$pyenv_version PATH=$caller_path \
			exec "$base" "$tools/.make_venv.py" "$venv" "$base"
	) </dev/null >&2 || exit
	: >"$tools/.ready"
fi
case $name in
pip*) python=python${name#pip} ;;
*) python=$name ;;
esac
# Another version of Python than the sandbox's.
[ -x "$venv/bin/$python" ] || exec "${base%/*}/$name" "$@"
[ "$name" = "$python" ] || set -- -m pip "$@"
exec "$venv/bin/$python" "$@"
