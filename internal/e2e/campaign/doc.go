// Package campaign preempts real local sandboxes at seeded moments, and checks every checkpoint that is restored.
package campaign
