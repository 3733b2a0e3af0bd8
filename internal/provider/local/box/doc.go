// Package box runs a tree of processes that outlives its starter and can be
// ended whole.
//
// The tree's root is this same program, started again and caught by Serve in
// an init function, so nothing has to be installed. On Linux the root can be
// pid 1 of new pid and mount namespaces. Without them, the tree's processes
// are found by their ancestry and by a variable in their environment.
package box
