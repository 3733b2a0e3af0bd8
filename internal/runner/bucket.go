package runner

import (
	"github.com/gpudev-go/gpudev/internal/state/runstore"
	"github.com/gpudev-go/gpudev/internal/store/artifact"
)

// bucketOf returns nil for a plan without one. A run keeps its bucket, whichever client drives it.
func (r *Runner) bucketOf(plan runstore.Plan) (*artifact.Store, error) {
	if plan.Bucket.Location == "" {
		return nil, nil
	}
	return r.artifactsAt(plan.Bucket.Location)
}

// artifactsAt opens each location once, so that its connections and credentials are used again.
func (r *Runner) artifactsAt(location string) (*artifact.Store, error) {
	if location == r.Artifacts.Location() {
		return r.Artifacts, nil
	}
	opened, err := artifact.Open(r.store.Root(), location)
	if err != nil {
		return nil, err
	}
	first, _ := r.stores.LoadOrStore(location, opened)
	return first.(*artifact.Store), nil
}

// Close ends the idle connections to buckets.
func (r *Runner) Close() {
	r.Artifacts.Close()
	for _, opened := range r.stores.Range {
		opened.(*artifact.Store).Close()
	}
}
