// Package compat holds the tests of what every release must keep: the API that
// an earlier one showed, its programs, and the state folders that it wrote.
package compat
