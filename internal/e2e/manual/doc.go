// Package manual tests the README and the pages under docs.
package manual
