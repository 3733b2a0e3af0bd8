# Reads two outputs of stamps.sh, and prints the paths whose stamps differ.
substr($0, 1, 2) != "//" {
	path = path "?" $0
	key = key "\n" $0
	next
}
{
	if (ends == 0) {
		frozen[key] = 1
	} else if (key != "" && !(key in frozen) && ++changed <= 1000) {
		print path
	}
	key = $0
	path = substr($0, index($0, "//./") + 4)
}
$0 == "//end" {
	ends++
	key = ""
}
END { exit (ends != 2) }
