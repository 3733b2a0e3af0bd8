# Writes the files that named the base, from the records of named.awk. Each begins with a tag:
# "f" a file's name, "+" more of the name after a separator, "t" its first text,
# and "1" or "2" text that follows the folder's path, as it was named or as it really is.
BEGIN { RS = sprintf("%c", code + 0) }
{
	tag = substr($0, 1, 1)
	rest = substr($0, 2)
	if (tag == "f") {
		if (NR > 1 && close(file)) exit 1
		file = rest
	} else if (tag == "+") {
		file = file RS rest
	} else {
		printf "%s%s", (tag == "t" ? "" : ENVIRON["folder" tag]), rest > file
	}
}
END { if (close(file)) exit 1 }
