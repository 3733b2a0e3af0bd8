# The part of plan.awk that finds the text files which name the base. It cuts
# their texts at each mention, into the pieces that rewrite.awk joins.

# Environments come first, then the files nearest the top.
function rank(path,    dir, part) {
	dir = parentOf(path)
	if (dir ~ "/(site|dist)-packages(/[^/]*[.]dist-info)?$" || (dir in environment)) return 0
	if (dir ~ "/bin$" && (parentOf(dir) in environment)) return 0
	return split(path, part, "[/]")
}

function inName(c) {
	return c ~ "[A-Za-z0-9_.+~-]" || c > "~"
}

function beginsWith(words, name) {
	return index(words, name) == 1 && !inName(substr(words, length(name) + 1, 1))
}

# Whether the slash after word[i] begins a path, rather than continuing one.
function beginsPath(i,    last) {
	# A URL's path, as in file:///, follows two slashes.
	if (word[i] == "") return i == 1 || (i > 2 && word[i - 1] == "")
	last = substr(word[i], length(word[i]))
	if (!inName(last)) return last != "}" && last != ")"
	# As in -I/path, ${name:-/path} and "\n/path".
	return ((i == 1 ? " " : "") word[i]) ~ "([ \t\n\"'=:,;]-[A-Za-z]*|\\\\[nt])$"
}

# Whether words begin with a top-level name of the template.
function isHeld(words,    name) {
	if (words in topLevel) return 1
	for (name in skipped) if (beginsWith(words, substr(name, 3))) return 0
	for (name in topLevel) if (beginsWith(words, name)) return 1
	return 0
}

# Whether base b is named after word[i], which is one of n.
function namesBase(b, i, n,    j, last, below) {
	last = i + baseNames[b] - 1
	if (last > n || base[b] == "/") return 0
	for (j = 2; j < baseNames[b]; j++) if (word[i + j - 1] "" != baseName[b, j]) return 0
	if (!beginsWith(word[last], baseName[b, j]) || !beginsPath(i)) return 0
	below = last < n && length(word[last]) == length(baseName[b, j]) ? word[last + 1] : ""
	return skips ? isHeld(below) : !beginsWith(below, "..")
}

# Sets piece to the cut text, and returns their number, or 0 if nothing is to be replaced.
# Split at slashes, since searching on from each mention would take quadratic time.
function cut(content,    n, i, b, pieces, found) {
	if (!index(content, base[1]) && !index(content, base[2])) return 0
	n = split(content, word, "[/]")
	piece[++pieces] = word[1]
	for (i = 1; i < n; i++) {
		b = namesBase(1, i, n) ? 1 : namesBase(2, i, n) ? 2 : 0
		if (b) {
			found = 1
			i += baseNames[b] - 2
			piece[++pieces] = separator b substr(word[i + 1], length(baseName[b, baseNames[b]]) + 1)
		} else {
			piece[++pieces] = "/" word[i + 1]
		}
	}
	return found ? pieces : 0
}

# Returns "" for a binary file. Some awks end a record at a NUL, and the others can search for one.
function textOf(i,    content, nul) {
	if ((getline content < file[i]) <= 0) content = ""
	close(file[i])
	maxRead -= length(content) + 4096
	nul = sprintf("%c", 0)
	return length(content) != size[i] || (length(nul) && index(content, nul)) ? "" : content
}

function examine(i,    pieces, j, name) {
	if (size[i] > maxNamedBytes || !(pieces = cut(textOf(i)))) return
	named[++nameds] = i
	rewritten[file[i]] = 1
	maxNamedBytes -= size[i]
	name = file[i]
	gsub(separator, separator "+", name)
	printf "f%s%st", name, separator > piecesFile
	for (j = 1; j <= pieces; j++) printf "%s", piece[j] > piecesFile
	printf "%s", separator > piecesFile
}

function noteLayout(path,    name) {
	name = lastName(path)
	if (parentOf(path) == ".") topLevel[name] = 1
	if (name == "pyvenv.cfg" || name == "conda-meta") environment[parentOf(path)] = 1
}

# Sets named and rewritten.
function findNamed(    i, b, r, part, worst, count, ranked) {
	piecesFile = ENVIRON["pieces"]
	mebibyte = 1024 * 1024
	maxNamedBytes = 32 * mebibyte
	maxRead = 1024 * mebibyte
	for (b = 1; b <= bases; b++) {
		baseNames[b] = split(base[b], part, "[/]")
		for (i = 2; i <= baseNames[b]; i++) baseName[b, i] = part[i] ""
	}
	# A control character, so a file that holds it is no text.
	for (separatorCode = 1; index(base[1] base[2], sprintf("%c", separatorCode)); ) separatorCode++
	RS = separator = sprintf("%c", separatorCode)
	for (i = 2; i <= folders; i++) noteLayout(folder[i])
	for (i = 1; i <= symlinks; i++) noteLayout(symlink[i])
	for (i = 1; i <= files; i++) noteLayout(file[i])
	for (i = 1; i <= files; i++) {
		if (!size[i] || size[i] >= mebibyte || file[i] ~ "[.]pyc$") continue
		r = rank(file[i])
		ranked[r, ++count[r]] = i
		if (r > worst) worst = r
	}
	for (r = 0; r <= worst; r++) {
		for (i = 1; i <= count[r] && nameds < maxNamed && maxRead > 0; i++) examine(ranked[r, i])
	}
	if (nameds && close(piecesFile)) exit 1
}

# Python would take the old bytecode of a rewritten file that has kept its time and size.
function isStale(path,    source) {
	if (!nameds || path !~ "/__pycache__/[^/]*[.]pyc$") return 0
	source = lastName(path)
	return (parentOf(parentOf(path)) "/" substr(source, 1, index(source, ".")) "py") in rewritten
}

# Writes what Make runs in a trial's folder. Its functions are in make.sh.
function planRewrite(    i, path, stat, bits, locked, model) {
	if (!nameds) return
	# It may hold the text of files that others must not read.
	run("chmod 600 \"$new/pieces\"")
	run("note_cp")
	script = ENVIRON["rewrite"]
	for (i = 1; i <= nameds; i++) {
		split(modeAndTime[named[i]], stat, ":")
		bits = "000" stat[1]
		bits = substr(bits, length(bits) - 3)
		if (bits !~ "^0[67]") locked[file[named[i]]] = bits
	}
	for (path in locked) batch("chmod u+w", path)
	flush()
	run("join_pieces " separatorCode)
	for (i = 1; i <= nameds; i++) batch("copy_times", file[named[i]])
	flush()
	for (i = 1; i <= nameds; i++) {
		path = file[named[i]]
		split(modeAndTime[named[i]], stat, ":")
		if (!(stat[2] in model)) model[stat[2]] = path
		batch("share_time " quote(model[stat[2]]), path)
	}
	flush()
	for (path in locked) batch("chmod " locked[path], path)
	flush()
	if (close(script)) exit 1
}
