// Package e2e tests the public API from outside, on real processes and SSH servers.
package e2e
