// Package killed kills a program that has the default settings, and checks what its attendant makes of its cloud machines.
package killed
