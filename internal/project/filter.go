package project

import "path"

// Filter applies the rules of List to a walk that the caller makes. It holds nothing back by name.
type Filter struct {
	top     *folder
	entered map[string]*folder
}

// Choice is what a Filter says of a path.
type Choice uint8

// The choices.
const (
	Skip Choice = iota
	Send
	Search // a folder that is sent only if something in it is
)

// NewFilter reads the repository around a folder. Exclude is as in Options, and can also bring back .git.
func NewFilter(dir string, exclude []string) (*Filter, error) {
	top, err := openRoot(dir, exclude)
	if err != nil {
		return nil, err
	}
	return &Filter{top: top, entered: map[string]*folder{}}, nil
}

// Enter reads the rules of a folder, after those of its parent. The first is ".". Has reports whether the folder holds a name.
func (f *Filter) Enter(dir string, has func(name string) bool) error {
	inner, c := f.inherit(dir)
	f.entered[dir] = inner
	return inner.enter(c, has)
}

// inherit returns the rules that a folder has from above.
func (f *Filter) inherit(dir string) (*folder, choice) {
	if dir == "." {
		return f.top, choice{}
	}
	outer := f.rulesIn(path.Dir(dir))
	c := outer.choose(path.Base(dir), dir, true)
	return outer.child(path.Base(dir), c), c
}

func (f *Filter) rulesIn(dir string) *folder {
	if f.entered[dir] == nil {
		f.entered[dir], _ = f.inherit(dir)
	}
	return f.entered[dir]
}

// Choose judges a slash-separated path, which need not exist.
func (f *Filter) Choose(name string, isFolder bool) Choice {
	switch c := f.rulesIn(path.Dir(name)).choose(path.Base(name), name, isFolder); {
	case c.sent():
		return Send
	case c.search:
		return Search
	}
	return Skip
}
