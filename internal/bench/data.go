package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
)

const sourceFiles = 7000

func noise() io.Reader { return rand.NewChaCha8([32]byte{}) }

func writeRandom(path string, size int64) error {
	file, err := os.Create(path)
	if err != nil {
		return err
	}
	_, err = io.CopyN(file, noise(), size)
	return errors.Join(err, file.Close())
}

func writeFile(path string, data []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	return os.WriteFile(path, data, 0o644)
}

// writeSources copies the first Go files of the toolchain, and returns the copies' paths.
func (r *rig) writeSources(dir string, count int) (files []string, err error) {
	root, err := r.output("go", "env", "GOROOT")
	if err != nil {
		return nil, err
	}
	sources := os.DirFS(filepath.Join(strings.TrimSpace(root), "src"))
	err = fs.WalkDir(sources, ".", func(path string, d fs.DirEntry, err error) error {
		if err != nil || !d.Type().IsRegular() || !strings.HasSuffix(path, ".go") || len(files) == count {
			return err
		}
		data, err := fs.ReadFile(sources, path)
		if err != nil {
			return err
		}
		files = append(files, filepath.Join(dir, path))
		return writeFile(files[len(files)-1], data)
	})
	if err == nil && len(files) < count {
		err = fmt.Errorf("GOROOT has %d Go files, and the tree needs %d", len(files), count)
	}
	return files, err
}

func editOnePercent(files []string) error {
	for i := 0; i < len(files); i += 100 {
		data, err := os.ReadFile(files[i])
		if err != nil {
			return err
		}
		if err := os.WriteFile(files[i], append(data, "// edited\n"...), 0o644); err != nil {
			return err
		}
	}
	return nil
}

// writeSamples makes a data set of 1 KiB files, a hundred to a folder.
func writeSamples(dir string, count int) error {
	random, data := noise(), make([]byte, 1<<10)
	for i := range count {
		_, _ = random.Read(data) // never fails
		if err := writeFile(filepath.Join(dir, fmt.Sprintf("shard-%04d/sample-%06d.bin", i/100, i)), data); err != nil {
			return err
		}
	}
	return nil
}

// removeAll deletes many folders at once, since a disk may take its time over each file.
func removeAll(dir string) {
	var group errgroup.Group
	group.SetLimit(32)
	children, _ := filepath.Glob(filepath.Join(dir, "*", "*"))
	for _, child := range children {
		group.Go(func() error { return os.RemoveAll(child) })
	}
	_, _ = group.Wait(), os.RemoveAll(dir)
}

// compare fails unless two files or folders have the same names, modes and bytes.
func compare(source, copied string) error {
	buffers := [2][]byte{make([]byte, 1<<20), make([]byte, 1<<20)}
	return filepath.WalkDir(source, func(path string, d fs.DirEntry, err error) error {
		if err != nil {
			return err
		}
		twin := copied + strings.TrimPrefix(path, source)
		same, err := alike(path, twin, buffers)
		if err == nil && !same {
			err = fmt.Errorf("%s differs from %s", twin, path)
		}
		return err
	})
}

func alike(path, twin string, buffers [2][]byte) (bool, error) {
	var files [2]*os.File
	var infos [2]fs.FileInfo
	for i, name := range []string{path, twin} {
		var err error
		if files[i], err = os.Open(name); err != nil {
			return false, err
		}
		defer func() { _ = files[i].Close() }()
		if infos[i], err = files[i].Stat(); err != nil {
			return false, err
		}
	}
	if infos[0].Mode() != infos[1].Mode() {
		return false, nil
	}
	if infos[0].IsDir() {
		want, wantErr := files[0].Readdirnames(-1)
		got, gotErr := files[1].Readdirnames(-1)
		slices.Sort(want)
		slices.Sort(got)
		return slices.Equal(want, got), errors.Join(wantErr, gotErr)
	}
	same := infos[0].Size() == infos[1].Size()
	for left := infos[0].Size(); same && left > 0; {
		n := min(left, int64(len(buffers[0])))
		for i, file := range files {
			if _, err := io.ReadFull(file, buffers[i][:n]); err != nil {
				return false, err
			}
		}
		same, left = bytes.Equal(buffers[0][:n], buffers[1][:n]), left-n
	}
	return same, nil
}
