// Package compat holds the tests of what every release must keep: the exported
// API, and the state folders that earlier releases wrote.
package compat
