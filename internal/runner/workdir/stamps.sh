#!/bin/sh
# Prints "//size time//./path" for each file under the current folder, and then "//end".
# No path holds "//", so other lines continue a name.
stamps() {
	export LC_ALL=C TZ=UTC0
	case $1 in
	gnu) find . -type f -printf '//%s %T@//%p\n' ;;
	busybox) find . -type f -exec stat -c '//%s %y//%n' {} + ;;
	bsd) find . -type f -exec stat -f '//%z %Fm//%N' {} + ;;
	esac && echo //end
}
