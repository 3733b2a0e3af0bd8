package memory

import "github.com/gpudev-go/gpudev/internal/state/runstore"

func (f *folder) Recall() (*runstore.Record, error) { return f.Load() }
