package runstore

// Evaluation says that a run's result is to be kept with a version of a model.
type Evaluation struct {
	Store   string `json:"store,omitempty"` // the bucket; "": the state folder's store
	Model   string `json:"model"`
	Version int    `json:"version"`

	Metric       string `json:"metric,omitempty"`
	HighestFirst bool   `json:"highest_first,omitzero"`

	// Env holds a hash of each variable, under a key that stays in the state folder.
	Env map[string]string `json:"env,omitempty"`
}
