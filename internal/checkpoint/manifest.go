package checkpoint

import "github.com/gpudev-go/gpudev/internal/remote/filesync"

// manifest is a generation as it is stored. Its JSON is part of the state format.
type manifest struct {
	Number  int          `json:"number"`
	Files   []storedFile `json:"files"`
	Claimed bool         `json:"claimed,omitzero"`
	Retired [][]byte     `json:"retired,omitempty"`
}

// storedFile is a file's version on the machine. Names are bytes, which JSON cannot mend.
type storedFile struct {
	Path      []byte `json:"path"`
	Link      []byte `json:"link,omitempty"`
	Size      int64  `json:"size"`
	Modified  int64  `json:"modified"`
	Inode     uint64 `json:"inode,omitzero"`
	Log       bool   `json:"log,omitzero"`
	Rewritten bool   `json:"rewritten,omitzero"`
}

func (m manifest) generation() generation {
	g := generation{number: m.Number, claimed: m.Claimed, rewritten: map[string]bool{}}
	files := make([]filesync.File, len(m.Files))
	for i, f := range m.Files {
		files[i] = filesync.File{Path: string(f.Path), Link: string(f.Link), Size: f.Size, Modified: f.Modified, Inode: f.Inode, Log: f.Log}
		g.rewritten[files[i].Path] = f.Rewritten
	}
	for _, name := range m.Retired {
		g.retired = append(g.retired, string(name))
	}
	g.saves = group(files)
	return g
}

func (g generation) manifest() manifest {
	m := manifest{Number: g.number, Claimed: g.claimed}
	for _, f := range g.saves.files() {
		m.Files = append(m.Files, storedFile{[]byte(f.Path), []byte(f.Link), f.Size, f.Modified, f.Inode, f.Log, g.rewritten[f.Path]})
	}
	for _, name := range g.retired {
		m.Retired = append(m.Retired, []byte(name))
	}
	return m
}
