package pyjson

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"io/fs"
	"os"
)

// ReadMetrics returns the JSON objects in these files, in order. A missing file is empty. Anything may
// stand between objects. One that is broken, over 4 MiB or deeper than MaxDepth is left out.
//
// Objects that exceed limit bytes in all are thinned to fit: the first and the latest stay, with an even
// sample of the rest, and those that hold the last value of a key, at any depth. Only if those alone
// would take more than 7/8 of limit are some of them dropped, first for keys that were logged just once.
func ReadMetrics(paths []string, limit int64) (objects []json.RawMessage, thinned bool, _ error) {
	var files []*io.SectionReader
	for _, path := range paths {
		file, err := os.Open(path)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, false, err
		}
		defer func() { _ = file.Close() }() // it was only read
		info, err := file.Stat()
		if err != nil {
			return nil, false, err
		}
		// A fixed length, so that both passes see the same objects in a file that grows.
		files = append(files, io.NewSectionReader(file, 0, info.Size()))
	}

	var size int64
	keys := newSurvey(limit)
	err := scanAll(files, func(object []byte) {
		if size += int64(len(object)); size <= limit {
			objects = append(objects, bytes.Clone(object))
			return
		}
		for _, earlier := range objects {
			keys.add(earlier)
		}
		objects, thinned = nil, true
		keys.add(object)
	})
	if err == nil && thinned {
		sample := newSample(keys, size, limit)
		err = scanAll(files, func(object []byte) {
			if sample.takes(int64(len(object))) {
				objects = append(objects, bytes.Clone(object))
			}
		})
	}
	if err != nil {
		return nil, false, err
	}
	return objects, thinned, nil
}

func scanAll(files []*io.SectionReader, found func(object []byte)) error {
	for _, file := range files {
		if err := Scan(io.NewSectionReader(file, 0, file.Size()), found); err != nil {
			return err
		}
	}
	return nil
}
