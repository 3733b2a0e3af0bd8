// Package browser tests the dashboard in a real Chromium, on runs of the local provider.
package browser
