#!/bin/sh
# shellcheck disable=SC2154 # stage.sh sets the variables
# Deletes the target, and what was left of making it.
! exists "$target" || discard "$target" 2>/dev/null
sweep
# A full disk may have no room for the new name.
wipe "$target" && wipe "$trash"
