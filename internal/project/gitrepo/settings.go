package gitrepo

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/project/ignore"
)

const maxIncludeDepth, maxConfigFiles = 10, 1000

// Settings are the parts of git's configuration that bear on a checkout's files.
type Settings struct {
	IgnoreCase bool
	Precompose bool // names are compared in Unicode's form NFC

	fileMode, symlinks, autoCRLF, sparse bool
	excludesFile                         string
}

// config gathers values by lower-case key. The last one wins.
type config struct {
	repo   *Repo
	values map[string]string
	files  int
}

func (r *Repo) readSettings() error {
	c := config{repo: r, values: map[string]string{}}
	for _, path := range append(userConfigs(), filepath.Join(r.common, "config")) {
		// Git passes over a home folder that it may not read, as after su.
		if err := c.read(path, 0); err != nil && (!errors.Is(err, fs.ErrPermission) || filepath.Dir(path) == r.common) {
			return err
		}
	}
	if c.flag("extensions.worktreeconfig", false) {
		if err := c.read(filepath.Join(r.dir, "config.worktree"), 0); err != nil {
			return err
		}
	}
	count, _ := strconv.Atoi(os.Getenv("GIT_CONFIG_COUNT"))
	for i := range min(count, maxConfigFiles) {
		c.values[strings.ToLower(os.Getenv("GIT_CONFIG_KEY_"+strconv.Itoa(i)))] = os.Getenv("GIT_CONFIG_VALUE_" + strconv.Itoa(i))
	}

	r.Settings = Settings{
		IgnoreCase: c.flag("core.ignorecase", false),
		Precompose: c.flag("core.precomposeunicode", false) && runtime.GOOS == "darwin",
		fileMode:   c.flag("core.filemode", true) && runtime.GOOS != "windows",
		symlinks:   c.flag("core.symlinks", true),
		autoCRLF:   c.flag("core.autocrlf", false),
		sparse:     c.flag("core.sparsecheckout", false),
	}
	if path, isSet := c.values["core.excludesfile"]; !isSet {
		if _, err := os.Stat(inConfigHome("ignore")); err == nil {
			r.excludesFile = inConfigHome("ignore")
		}
	} else if path != "" && path != os.DevNull {
		r.excludesFile = resolve(r.Top, expandHome(path))
	}
	return r.setHash(c.values["extensions.objectformat"])
}

// userConfigs returns the system's file and then the user's.
func userConfigs() []string {
	var paths []string
	if !isTrue(os.Getenv("GIT_CONFIG_NOSYSTEM")) {
		switch path, isSet := os.LookupEnv("GIT_CONFIG_SYSTEM"); {
		case isSet:
			paths = []string{path}
		case runtime.GOOS == "windows":
			paths = []string{filepath.Join(os.Getenv("ProgramFiles"), "Git", "etc", "gitconfig")}
		case runtime.GOOS == "darwin":
			paths = []string{"/etc/gitconfig", "/usr/local/etc/gitconfig", "/opt/homebrew/etc/gitconfig"}
		default:
			paths = []string{"/etc/gitconfig"}
		}
	}
	if path, isSet := os.LookupEnv("GIT_CONFIG_GLOBAL"); isSet {
		return append(paths, path)
	}
	return append(paths, inConfigHome("config"), expandHome("~/.gitconfig"))
}

func inConfigHome(name string) string {
	return filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), expandHome("~/.config")), "git", name)
}

func expandHome(path string) string {
	first, _, _ := strings.Cut(path, "/")
	name, isHome := strings.CutPrefix(first, "~")
	if !isHome {
		return path
	}
	home := os.Getenv("HOME") // git prefers it on Windows too
	if name != "" {
		owner, err := user.Lookup(name)
		if err != nil {
			return path
		}
		home = owner.HomeDir
	} else if home == "" {
		home, _ = os.UserHomeDir()
	}
	return home + path[len(first):]
}

func isTrue(value string) bool {
	switch strings.ToLower(value) {
	case "", "0", "false", "no", "off":
		return false
	}
	return true
}

func (c *config) flag(key string, otherwise bool) bool {
	if value, isSet := c.values[key]; isSet {
		return isTrue(value)
	}
	return otherwise
}

func (c *config) read(path string, depth int) error {
	if c.files++; depth > maxIncludeDepth || c.files > maxConfigFiles {
		return errs.Invalid("%s: git's settings include each other more than %d deep, or more than %d files", path, maxIncludeDepth, maxConfigFiles)
	}
	data, err := ReadFile(path, maxSmallFile)
	if err != nil {
		return err
	}
	settings, err := parseConfig(path, data)
	if err != nil {
		return err
	}
	for _, s := range settings {
		if s.subsection == "" {
			c.values[s.section+"."+s.key] = s.value
		}
		if s.key == "path" && (s.section == "include" || s.section == "includeif" && c.holds(s.subsection, filepath.Dir(path))) {
			if err := c.read(resolve(filepath.Dir(path), expandHome(s.value)), depth+1); err != nil {
				return err
			}
		}
	}
	return nil
}

// holds judges the condition of an includeIf that was read in a folder. It knows gitdir and onbranch.
func (c *config) holds(condition, folder string) bool {
	kind, glob, _ := strings.Cut(condition, ":")
	if strings.HasSuffix(glob, "/") {
		glob += "**"
	}
	matches := func(glob, path string) bool {
		if kind == "gitdir/i" {
			glob, path = ignore.Fold(glob), ignore.Fold(path)
		}
		return ignore.Parse([]byte("/"+strings.TrimPrefix(glob, "/"))).Judge(strings.TrimPrefix(path, "/"), true) == ignore.Ignored
	}
	switch kind {
	case "onbranch":
		head, _ := readLine(filepath.Join(c.repo.dir, "HEAD"))
		branch, isBranch := strings.CutPrefix(head, "ref: refs/heads/")
		return isBranch && matches(glob, branch)
	case "gitdir", "gitdir/i":
		if first, rest, _ := strings.Cut(glob, "/"); first == "." || strings.HasPrefix(first, "~") {
			base := resolve(folder, expandHome(first))
			if real, err := filepath.EvalSymlinks(base); err == nil {
				base = real
			}
			glob = filepath.ToSlash(base) + "/" + rest
		} else if first != "" && !filepath.IsAbs(glob) {
			glob = "**/" + glob
		}
		return matches(glob, filepath.ToSlash(c.repo.dir))
	}
	return false
}
