//go:build !linux

package filesync

import "os"

// creator leaves every file to the usual way, since only Linux has files without a name.
type creator struct{}

func newCreator(*os.Root) creator { return creator{} }

func (creator) create(payload) *entry { return nil }

func (creator) close() {}
