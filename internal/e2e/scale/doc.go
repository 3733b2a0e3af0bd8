// Package scale tests the listings of a state folder with a long history, and times them at 10,000 runs.
package scale
