# Reads what freeze.sh found, and prints the shell that finishes the template.
# A record is "mark kind a b path", and a line without the mark continues the path.
# Paths begin with ".". Parameters after a wide gap are local variables.
# They are split at "[/]", since macOS's awk takes a plain "/" to mean a newline too.

function parentOf(path) {
	sub("/[^/]*$", "", path)
	return path
}

function lastName(path) {
	return substr(path, length(parentOf(path)) + 2)
}

function quote(word) {
	gsub("'", "'\"'\"'", word)
	return "'" word "'"
}

# As changed.awk prints it.
function oneLine(path) {
	gsub("\n", "?", path)
	return path
}

# Adds to the plan, or to the file that script names.
function run(command) {
	if (script == "") print command " || exit"
	else print command " || exit" > script
}

# Gathers arguments, so that one process serves many files.
function batch(command, word) {
	pending[command] = pending[command] " " quote(word)
	if (length(pending[command]) > 16000) {
		run(command pending[command])
		delete pending[command]
	}
}

function flush(    command) {
	for (command in pending) run(command pending[command])
	split("", pending)
}

function take(record,    field, kind, path, n, i, given) {
	split(record, field, " ")
	kind = field[1]
	path = substr(record, length(kind field[2] field[3]) + 4)
	if (kind == "file") {
		file[++files] = path
		size[files] = field[2] + 0
		modeAndTime[files] = field[3]
	} else if (kind == "linked") {
		linked[path] = 1
	} else if (kind == "folder") {
		folder[++folders] = path
		mode[folders] = field[2]
		time[folders] = field[3]
	} else if (kind == "linked-folder") {
		linkedFolder[++linkedFolders] = path
	} else if (kind == "symlink") {
		n = index(path, "//")
		symlink[++symlinks] = substr(path, 1, n - 1)
		text[symlinks] = linkText(symlink[symlinks], substr(path, n + 2))
	} else if (kind == "given") {
		n = split(path, given, "//")
		for (i = 1; i < n; i++) take(given[i])
	} else if (kind == "private") {
		private[oneLine(path)] = ++privates
	} else if (kind == "skip") {
		skipped[path] = ++skips
	} else if (kind == "base") {
		# First as it was named, then as it really is.
		base[++bases] = path
	}
}

# stat prints "path -> text", and some put each in quotes.
function linkText(path, shown) {
	if (substr(shown, 1, 1) == ".") return substr(shown, length(path) + 5)
	return substr(shown, length(path) + 8, length(shown) - length(path) - 8)
}

function isPrivate(path) {
	if (!privates) return 0
	for (path = oneLine(path); path != "."; path = parentOf(path)) if (path in private) return 1
	return "." in private
}

# Marks the folders whose small files are copied. Those of a folder go together.
function chooseFolders(    i, depth, deepest, level, count, part, share, dir) {
	if (smallFiles <= maxFiles && smallBytes <= maxBytes) {
		for (dir in filesIn) copied[dir] = 1
		return
	}
	# The bulk is an environment or data, and copying some of it would only slow every trial.
	maxFiles /= 4
	maxBytes /= 4
	for (i = 1; i <= folders; i++) {
		if (!(folder[i] in filesIn)) continue
		depth = split(folder[i], part, "[/]")
		level[depth, ++count[depth]] = folder[i]
		if (depth > deepest) deepest = depth
	}
	for (depth = 1; depth <= deepest; depth++) {
		# Light folders first, so that data does not crowd out the code beside it.
		for (share = 64; share >= 1; share /= 4) {
			for (i = 1; i <= count[depth]; i++) {
				dir = level[depth, i]
				if ((dir in copied) || filesIn[dir] * share > maxFiles || bytesIn[dir] * share > maxBytes) continue
				copied[dir] = 1
				maxFiles -= filesIn[dir]
				maxBytes -= bytesIn[dir]
			}
		}
	}
}

# Sets shared for the files that stay linked, and needed for the folders that lead to them.
function chooseFiles(    i, dir, linkable) {
	for (i = 1; i <= files; i++) {
		linkable[i] = (file[i] in linked) && !isPrivate(file[i]) && !(file[i] in rewritten) && !isStale(file[i])
		if (!linkable[i] || size[i] >= large) continue
		dir = parentOf(file[i])
		filesIn[dir]++
		bytesIn[dir] += size[i]
		smallFiles++
		smallBytes += size[i]
	}
	chooseFolders()
	for (i = 1; i <= files; i++) {
		dir = parentOf(file[i])
		if (!linkable[i] || (size[i] < large && (dir in copied))) continue
		shared[file[i]] = 1
		for (; !(dir in needed); dir = parentOf(dir)) needed[dir] = 1
	}
}

# Resolves "." and ".." in an absolute path, and sets fewest to the least depth after its first names.
function clean(path, first,    part, n, i, depth, kept) {
	n = split(path, part, "[/]")
	fewest = n
	for (i = 2; i <= n; i++) {
		if (part[i] == "..") depth -= (depth > 0)
		else if (part[i] != "" && part[i] != ".") kept[++depth] = part[i]
		if (i > first && depth < fewest) fewest = depth
	}
	path = ""
	for (i = 1; i <= depth; i++) path = path "/" kept[i]
	return path
}

# Returns an absolute path as one in the template, or "" if it is not there.
function inside(path,    i, rest, part) {
	for (i = 1; i <= bases; i++) {
		if (index(path "/", base[i] "/") != 1) continue
		rest = "." substr(path, length(base[i]) + 1)
		split(rest, part, "[/]")
		return (("./" part[2]) in skipped) ? "" : rest
	}
	return ""
}

# Returns the text with which a link means in a trial's folder what it did in the base.
function retarget(path, old,    part, top, relative, full, rest, up) {
	top = split(base[bases], part, "[/]")
	relative = substr(old, 1, 1) != "/"
	full = clean(relative ? base[bases] "/" parentOf(path) "/" old : old, top)
	rest = inside(full)
	if (rest == "") return relative ? (full == "" ? "/" : full) : old
	if (relative && fewest >= top - 1) return old
	for (up = split(path, part, "[/]") - 2; up > 0; up--) rest = "../" rest
	sub("/\\./", "/", rest)
	return rest
}

function pruneLinks(    path, i) {
	if (!("." in needed)) {
		run("rm -rf \"$link\"")
		return
	}
	run("cd \"$link\"")
	for (path in linked) if (!(path in shared)) batch("rm -f", path)
	flush()
	for (i = linkedFolders; i > 1; i--) if (!(linkedFolder[i] in needed)) batch("rmdir", linkedFolder[i])
	flush()
}

function fillCopy(    i, new, dir) {
	run("cd \"$copy\"")
	for (i = 2; i <= folders; i++) batch("mkdir", folder[i])
	flush()
	for (i = 1; i <= symlinks; i++) {
		new = retarget(symlink[i], text[i])
		if (new == text[i]) continue
		if (lastName(new) == lastName(symlink[i])) batch("symlink_in " quote(parentOf(symlink[i])), new)
		else run("ln -s " quote(new) " " quote(symlink[i]))
		delete symlink[i]
	}
	flush()
	run("cd -P \"$base\"")
	for (i = 1; i <= files; i++) if (!(file[i] in shared) && !isStale(file[i])) batch("copy_to " quote(parentOf(file[i])), file[i])
	for (i in symlink) batch("copy_to " quote(parentOf(symlink[i])), symlink[i])
	flush()
}

# Folders of the same second share a time, which saves a process for each.
function finishFolders(    i, model, bits, owner) {
	run("cd \"$copy\"")
	for (i = 1; i <= folders; i++) {
		if (!(time[i] in model)) model[time[i]] = folder[i]
		batch("touch -r \"$base\"/" quote(model[time[i]]), folder[i])
		bits = "000" mode[i]
		bits = substr(bits, length(bits) - 3)
		# Make must be able to read every folder, and to move the top one.
		owner = i == 1 ? 7 : substr("55775577", substr(bits, 2, 1) + 1, 1)
		batch("chmod " substr(bits, 1, 1) owner substr(bits, 3), folder[i])
	}
	flush()
}

index($0, mark " ") != 1 {
	record = record "\n" $0
	next
}
{
	take(record)
	record = substr($0, length(mark) + 2)
}
END {
	if (record != "end" || folder[1] != ".") exit 1
	findNamed()
	chooseFiles()
	pruneLinks()
	fillCopy()
	finishFolders()
	planRewrite()
}
