package runner

// StepNames are the usual names under which a line of metrics says how far training has got, the best first.
var StepNames = [...]string{"step", "global_step", "epoch"}
