package runstore

// Bucket is where a run's outputs and checkpoint go. It is zero if they come to this computer.
type Bucket struct {
	Location string `json:"location"`
	// Name starts with the run's id, which alone is unique only in one state folder.
	Name string `json:"name"`
}
