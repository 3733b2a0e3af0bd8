// Package limits has many programs work under one state folder's limits, and checks the bill by their machines' own records.
package limits
