package dashboard

import (
	"context"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/human"
	"github.com/gpudev-go/gpudev/internal/model"
	"github.com/gpudev-go/gpudev/internal/runner"
)

const maxFiles = 1000

func (r request) outputList() (Outputs, error) {
	run, err := r.run()
	if err != nil {
		return Outputs{}, err
	}
	record := run.Record()
	dir, stored := runner.OutputPlaces(&record)
	reply := Outputs{Stored: stored, Files: []File{}}
	var localErr, bucketErr error
	if dir != "" && record.Plan.HasOutputs() {
		reply.Dir = r.text(nil, dir)
		reply.Files, localErr = localFiles(run, dir)
	}
	if stored != "" {
		var files []File
		files, bucketErr = r.bucketFiles(stored, record.Ended())
		reply.Files = append(reply.Files, files...)
	}
	slices.SortStableFunc(reply.Files, func(a, b File) int { return strings.Compare(a.Name, b.Name) })
	reply.Files = slices.CompactFunc(reply.Files, func(a, b File) bool { return a.Name == b.Name })
	reply.Files, reply.More = list(reply.Files[:min(len(reply.Files), maxFiles)]), len(reply.Files) > maxFiles
	for i, file := range reply.Files {
		reply.Files[i].Name, reply.Bytes = r.text(nil, file.Name), reply.Bytes+file.Size
	}
	reply.Problems = r.problems(localErr, bucketErr)
	return reply, nil
}

// localFiles lists only the run's own, since runs may share a folder. It stops one past maxFiles.
func localFiles(run *runner.Run, dir string) (files []File, _ error) {
	own, changed := run.LocalOutputs(), 0
	for _, name := range slices.Sorted(maps.Keys(own)) {
		if len(files)+changed > maxFiles {
			break
		}
		if info, err := os.Lstat(filepath.Join(dir, name)); err == nil && info.Size() == own[name].Size && info.ModTime().UnixNano() == own[name].ModTime {
			files = append(files, File{Name: name, Size: info.Size()})
		} else {
			changed++
		}
	}
	if changed > 0 {
		return files, errs.Errorf("not listed: %s that changed or went from %s after the run", human.Count(changed, "file"), dir)
	}
	return files, nil
}

// bucketFiles asks anew once the run has ended.
func (r request) bucketFiles(stored string, ended bool) (files []File, _ error) {
	found, err := r.outputs.get(r.ctx, r.client.Group, stored+" "+strconv.FormatBool(ended), func(ctx context.Context) ([]model.File, error) {
		return r.client.Library.ListStored(ctx, stored)
	})
	for _, file := range found {
		// The bucket's name of the run comes after "runs".
		_, name, _ := strings.Cut(strings.TrimPrefix(file.Name, "runs/"), "/")
		files = append(files, File{Name: name, Size: file.Size, InBucket: true})
	}
	if !ended && errors.Is(err, errs.ErrNotFound) {
		return nil, nil
	}
	return files, err
}
