// Package onwindows tests a Windows build of the client, under Wine. Each test
// starts its servers on Linux, then runs again as a Windows program that uses them.
package onwindows
