package runstore

// Staging is where an attempt's machine leaves its files if no client comes for them.
type Staging struct {
	Prefix string `json:"prefix,omitempty"` // of keys in the run's bucket; "": it leaves none
}
