package tensorboard

import (
	"encoding/json"
	"path"
	"strconv"
	"strings"
)

const maxSeries, maxTag = 10_000, 1024

// series is a tag in one folder. Folders start with "./", or are ".".
type series struct{ Folder, Tag string }

// nameOf applies the rule in the package comment. It returns "" for a series beyond the limits.
func (p *progress) nameOf(s series) string {
	if name, found := p.Names[s]; found || len(p.Names) >= maxSeries || len(s.Tag) > maxTag {
		return name
	}
	if p.taken == nil {
		p.taken = map[string]bool{"step": true}
		for _, name := range p.Names {
			p.taken[name] = true
		}
	}
	var name string
	for _, name = range []string{p.preferredName(s), path.Base(s.Folder) + "/" + s.Tag, strings.TrimPrefix(s.Folder, "./") + "/" + s.Tag} {
		if name = strings.ToValidUTF8(name, "\uFFFD"); !p.taken[name] {
			break
		}
	}
	for p.taken[name] {
		name += "_"
	}
	p.Names[s], p.taken[name] = name, true
	return name
}

// preferredName knows the writers that split a tag over folders, since which of those is flushed first is chance.
func (p *progress) preferredName(s series) string {
	// add_scalars makes these below the folder of its main file: PyTorch's, then tensorboardX's.
	for _, infix := range []string{"/" + strings.ReplaceAll(s.Tag, "/", "_") + "_", "/" + s.Tag + "/"} {
		if at := strings.LastIndex(s.Folder, infix); at >= 0 && p.hasFileIn(s.Folder[:at]) {
			return s.Tag + "/" + s.Folder[at+len(infix):]
		}
	}
	if base := path.Base(s.Folder); base == "train" || base == "validation" {
		return base + "/" + s.Tag
	}
	if s.Tag == "step" {
		return "step_"
	}
	return s.Tag
}

func (p *progress) hasFileIn(folder string) bool {
	for name := range p.Files {
		if folderOf(name) == folder {
			return true
		}
	}
	return false
}

func folderOf(name string) string { return name[:max(strings.LastIndex(name, "/"), 0)] }

// lines puts neighbours of one step on one line, until a name repeats.
type lines struct {
	text  []byte
	step  int64
	names map[string]bool // on the last line
}

func (l *lines) add(step int64, name, value string) {
	if len(l.text) > 0 && step == l.step && !l.names[name] {
		l.text = l.text[:len(l.text)-len("}\n")]
	} else {
		l.step, l.names = step, map[string]bool{}
		l.text = strconv.AppendInt(append(l.text, `{"step":`...), step, 10)
	}
	l.names[name] = true
	key, _ := json.Marshal(name) // a string cannot fail
	l.text = append(l.text, ","+string(key)+":"+value+"}\n"...)
}
