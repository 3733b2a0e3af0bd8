package onwindows

import _ "unsafe" // for go:linkname

// Debian 12's Wine lacks the call that os.RemoveAll tries first, and says so
// with a status that Go does not take for an older Windows.
//
//go:linkname deleteTheOlderWay internal/syscall/windows.TestDeleteatFallback
var deleteTheOlderWay bool

func init() { deleteTheOlderWay = true }
