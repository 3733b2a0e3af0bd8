package filesync

import (
	"bufio"
	"context"
	_ "embed"
	"errors"
	"io"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gpudev-go/gpudev/internal/base/shell"
)

//go:embed pin.sh
var pinScript string

const pinPrefix = ".gpudev-pin-"

// pin is a hidden folder of hard links, which keep versions of files alive while
// they are copied. It lies beside their folder, where a trainer's clean-up does
// not reach, or else inside it. The files of each subfolder share a numbered shelf.
type pin struct {
	prefix  string // of every pin of this folder
	name    string
	real    string // the folder's real path; "": it was never found
	shelves map[string]string
}

func newPin(folder string) *pin {
	prefix := pinPrefix + tag(folder) + "-"
	return &pin{prefix: prefix, name: prefix + newToken(), shelves: map[string]string{}}
}

func (p *pin) shelf(file string) string {
	dir := parent(file)
	if p.shelves[dir] == "" {
		p.shelves[dir] = strconv.Itoa(len(p.shelves))
	}
	return p.shelves[dir]
}

// places lists where a file may be read, best first, from the machine's root.
func (p *pin) places(file string) []string {
	link := path.Join(p.name, p.shelf(file), path.Base(file))
	return []string{path.Join(path.Dir(p.real), link)[1:], path.Join(p.real, link)[1:], path.Join(p.real, file)[1:]}
}

// add links what it can of some files, removes stale pins, and returns the machine's clock.
func (p *pin) add(ctx context.Context, v *visit, there place, files []string) (now int64, err error) {
	now = time.Now().Add(v.skew).UnixNano()
	byShelf := map[string][]string{}
	for _, file := range files {
		byShelf[p.shelf(file)] = append(byShelf[p.shelf(file)], file)
	}
	if !v.find {
		return now, p.addOverSFTP(ctx, v, there, byShelf)
	}
	var lines strings.Builder
	lines.WriteString("[ -d " + shell.Quote(there.path) + " ] || exit 0\n" + shellTree{v, there.path}.enter())
	lines.WriteString("begin " + shell.Join(there.home, p.name) + "\n")
	for shelf, files := range byShelf {
		lines.WriteString(commandLines("pin "+shelf, files, ""))
	}
	lines.WriteString(`unpin "$PWD" ` + shell.Join(p.prefix, p.name))
	err = v.run(ctx, call{library: shell.Compact(pinScript), lines: lines.String(), output: func(r *bufio.Reader) error {
		clock, err := readField(r)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		real, err := readField(r)
		if err != nil || !path.IsAbs(real) {
			return errors.Join(errProtocol, err)
		}
		now, p.real = looseClock(clock, now), real
		return nil
	}})
	return now, vanished(err)
}

// remove takes this pin away, and any stale one.
func (p *pin) remove(ctx context.Context, v *visit) error {
	if !v.find {
		return p.removeOverSFTP(ctx, v, "")
	}
	return v.run(ctx, call{library: shell.Compact(pinScript), lines: "unpin " + shell.Join(p.real, p.prefix, "")})
}

// addOverSFTP is for a machine without ln.
func (p *pin) addOverSFTP(ctx context.Context, v *visit, there place, byShelf map[string][]string) error {
	s, err := v.sftp.small()
	if err != nil {
		return err
	}
	reals, err := v.at("/").realPaths(ctx, []string{there.path, there.home})
	if err != nil {
		return err
	}
	p.real = reals[0]
	pins := []string{path.Join(path.Dir(p.real), p.name), path.Join(p.real, p.name)}
	if p.real == reals[1] {
		pins = pins[1:]
	}
	for _, pin := range pins {
		if len(byShelf) == 0 {
			break
		}
		_ = s.Mkdir(pin) // if it cannot be made, the links fail
		if err := s.check("create", pin, s.Chmod(pin, 0o700)); refused(err) {
			continue
		}
		for shelf, files := range byShelf {
			linked, err := linkOverSFTP(ctx, v.at(p.real), s, files, pin+"/"+shelf)
			if err != nil {
				return err
			}
			if linked {
				delete(byShelf, shelf)
			}
		}
	}
	return p.removeOverSFTP(ctx, v, p.name)
}

// linkOverSFTP reports whether each file has a link in the folder now, or is gone.
func linkOverSFTP(ctx context.Context, from reader, s *sftpSession, files []string, into string) (bool, error) {
	reals, err := from.realPaths(ctx, files)
	if err != nil {
		return false, err
	}
	_ = s.Mkdir(into) // an earlier attempt may have made it
	failed := make([]bool, len(files))
	err = eachIndex(ctx, requestsAtOnce, len(files), func(_ context.Context, i int) error {
		link := into + "/" + path.Base(files[i])
		if err := s.Link(reals[i], link); err != nil && !errors.Is(err, fs.ErrNotExist) {
			_, err = s.Lstat(link)
			failed[i] = err != nil
		}
		return s.check("link", link, nil)
	})
	return !slices.Contains(failed, true), err
}

func (p *pin) removeOverSFTP(ctx context.Context, v *visit, keep string) error {
	s, err := v.sftp.small()
	if err != nil {
		return err
	}
	for _, dir := range []string{path.Dir(p.real), p.real} {
		emptyOverSFTP(ctx, s, dir, 2, func(name string) bool { return strings.HasPrefix(name, p.prefix) && name != keep })
	}
	return s.check("remove", p.name, nil)
}

// emptyOverSFTP removes what it can of the chosen names in a folder, and so many levels below. It follows no link.
func emptyOverSFTP(ctx context.Context, s *sftpSession, dir string, levels int, chosen func(name string) bool) {
	infos, _ := s.ReadDirContext(ctx, dir)
	infos = slices.DeleteFunc(infos, func(info fs.FileInfo) bool { return !chosen(info.Name()) })
	_ = each(ctx, filesAtOnce, infos, func(ctx context.Context, info fs.FileInfo) error {
		name := path.Join(dir, info.Name())
		if info.IsDir() && levels > 0 {
			emptyOverSFTP(ctx, s, name, levels-1, func(string) bool { return true })
		}
		_ = s.Remove(name)
		return nil
	})
}
