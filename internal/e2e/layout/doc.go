// Package layout tests the source against docs/architecture.md.
package layout
