package sshtarget

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

const (
	maxIncludeDepth = 16
	maxConfigFiles  = 10000
	maxConfigSize   = 8 << 20
)

// systemConfig is read after the user's.
var systemConfig = func() string {
	if runtime.GOOS == "windows" {
		return filepath.Join(os.Getenv("ProgramData"), "ssh", "ssh_config")
	}
	return "/etc/ssh/ssh_config"
}()

// load reads the files as ssh does: once with the name that was given, and if
// they ask for it, again with the host name that came of that.
func (s *settings) load() error {
	wantsFinal, err := s.readPass()
	if err != nil {
		return err
	}
	if s.finalHost, err = s.canonicalHost(); err != nil {
		return err
	}
	if wantsFinal || s.enabled("canonicalizehostname") {
		if _, err := s.readPass(); err != nil {
			return err
		}
	}
	if user := s.get("user"); user != "" && !s.userGiven {
		user, err = s.expandIfAble(user)
		s.values["user"] = []string{user}
	}
	return err
}

func (s *settings) readPass() (wantsFinal bool, err error) {
	user := reader{settings: s, base: filepath.Join(s.home, ".ssh"), scanned: map[string]bool{}}
	if err := user.read(filepath.Join(user.base, "config"), 0, block{applies: true}); err != nil {
		return false, err
	}
	system := reader{settings: s, base: filepath.Dir(systemConfig), scanned: map[string]bool{}, system: true}
	err = system.read(systemConfig, 0, block{applies: true})
	return user.wantsFinal || system.wantsFinal, err
}

// reader makes one pass over a file and those that it includes. The ssh_config
// library is not used, since it rejects a whole file for most Match lines.
type reader struct {
	*settings
	base       string // where relative includes start
	system     bool
	wantsFinal bool
	filesRead  int
	scanned    map[string]bool
}

// block says whether the lines under a Host or Match line are for this host.
type block struct {
	applies bool
	doubt   string // a criterion that only ssh can evaluate, on which applies rests
}

// read applies one file. Unlike ssh, it passes over a bad line that is for another host.
func (r *reader) read(path string, depth int, outer block) error {
	r.filesRead++
	if depth > maxIncludeDepth || r.filesRead > maxConfigFiles {
		return errs.Errorf("%s: Include goes over %d deep or %d files; does a file include itself?", path, maxIncludeDepth, maxConfigFiles)
	}
	text, err := readConfig(path)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, fs.ErrPermission) && r.system {
		return nil
	}
	if err != nil {
		return err
	}
	current := outer
	for i, line := range strings.Split(text, "\n") {
		var included []string
		switch keyword, rest := splitKeyword(line); {
		case keyword == "":
		case keyword == "host" || keyword == "match":
			current, err = r.enter(keyword, rest, outer)
		case !current.applies:
			r.scan(keyword, rest)
		case keyword == "include":
			included, err = r.includedFiles(rest)
		default:
			err = r.apply(keyword, rest, current)
		}
		if err != nil {
			return errs.Errorf("%s line %d: %w", path, i+1, err)
		}
		for _, file := range included {
			if err := r.read(file, depth+1, current); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r *reader) enter(keyword, rest string, outer block) (block, error) {
	words, err := splitWords(rest)
	switch {
	case err != nil:
		return block{}, err
	case rest == "":
		return block{}, errs.Errorf("%s has no value", keyword)
	case keyword == "match":
		return r.match(words, outer)
	case r.finalHost != "":
		return block{matchList(words, r.finalHost), outer.doubt}, nil
	}
	return block{matchList(words, r.alias), outer.doubt}, nil
}

// scan looks through what is included for other hosts, since a "Match final"
// there brings the second pass for every host.
func (r *reader) scan(keyword, rest string) {
	switch keyword {
	case "match":
		words, _ := splitWords(rest)
		criteria, _ := parseCriteria(words)
		r.noteFinal(criteria)
	case "include":
		files, _ := r.includedFiles(rest)
		for _, file := range files {
			if r.scanned[file] || len(r.scanned) > maxConfigFiles {
				continue
			}
			r.scanned[file] = true
			text, _ := readText(file, maxConfigSize)
			for line := range strings.SplitSeq(text, "\n") {
				r.scan(splitKeyword(line))
			}
		}
	}
}

// readConfig refuses a file that anyone can write, since it may name commands to run.
func readConfig(path string) (string, error) {
	info, err := os.Stat(path)
	if err == nil && runtime.GOOS != "windows" && info.Mode().IsRegular() && info.Mode().Perm()&0o002 != 0 {
		return "", errs.Errorf("%s can be written by every user", path).Hint("run `chmod go-w` on it")
	}
	return readText(path, maxConfigSize)
}
