package filesync

import (
	"encoding/binary"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"sync"

	"github.com/pkg/sftp"

	"github.com/gpudev-go/gpudev/internal/base/errs"
)

// The answers of SFTP version 3.
const (
	fxpStatus = 101
	fxpHandle = 102
	fxpData   = 103
	fxpName   = 104
	fxpAttrs  = 105
	fxpLimits = 201 // the answer to any extension, of which only this one has fields
)

// Flags for the attributes that a packet holds.
const (
	attrSize     = 0x01
	attrOwner    = 0x02
	attrMode     = 0x04
	attrTimes    = 0x08
	attrExtended = 0x80000000
)

const maxHandle = 256

// request is one of a volley. Its results may be read once the volley has been awaited.
type request struct {
	unanswered *sync.WaitGroup
	expects    byte // 0: only a status
	got        func(data []byte)
	found      func(name string, e *entry) error

	err         error
	handle      string
	unread      int64
	stamp       stamp
	mostHandles uint64
}

func (r *request) finish(err error) {
	r.err = err
	r.unanswered.Done()
}

func firstFailure(requests []*request) error {
	for _, r := range requests {
		if r.err != nil {
			return r.err
		}
	}
	return nil
}

// take reads an answer. It trusts none of it, and keeps no more than was asked for.
func (r *request) take(kind byte, f *fields) (err error) {
	switch {
	case kind == fxpStatus:
		err = f.status()
		f.require(err != nil || r.expects == 0)
	case kind != r.expects:
		f.require(false)
	case kind == fxpHandle:
		handle := f.bytes()
		if f.require(len(handle) <= maxHandle) {
			r.handle = string(handle)
		}
	case kind == fxpData:
		data := f.bytes()
		if f.require(len(data) > 0 && int64(len(data)) <= r.unread) {
			r.got(data)
			r.unread -= int64(len(data))
		}
	case kind == fxpAttrs:
		r.stamp = f.attributes().stamp
	case kind == fxpName:
		err = r.takeNames(f)
	case kind == fxpLimits:
		f.next(3 * 8) // the sizes of a packet, a read and a write
		r.mostHandles = f.long()
	default:
		f.require(false)
	}
	if f.malformed {
		return errs.Errorf("%w: an SFTP packet of type %d", errProtocol, kind)
	}
	return err
}

func (r *request) takeNames(f *fields) error {
	for count := f.number(); count > 0; count-- {
		name := string(f.bytes())
		f.bytes() // as ls would show it
		e := f.attributes()
		if !f.require(!strings.Contains(name, "/")) {
			break
		}
		if name == "." || name == ".." {
			continue
		}
		if err := r.found(name, e); err != nil {
			return err
		}
	}
	return nil
}

// fields reads a packet. Past its end, all is zero and the packet is malformed.
type fields struct {
	rest      []byte
	malformed bool
}

// require reports whether all is well so far.
func (f *fields) require(condition bool) bool {
	f.malformed = f.malformed || !condition
	return !f.malformed
}

func (f *fields) next(size uint32) []byte {
	if !f.require(uint64(size) <= uint64(len(f.rest))) {
		return nil
	}
	field := f.rest[:size]
	f.rest = f.rest[size:]
	return field
}

func (f *fields) number() uint32 {
	if field := f.next(4); field != nil {
		return binary.BigEndian.Uint32(field)
	}
	return 0
}

func (f *fields) long() uint64 { return uint64(f.number())<<32 | uint64(f.number()) }

func (f *fields) bytes() []byte { return f.next(f.number()) }

// status gives the errors that pkg/sftp would.
func (f *fields) status() error {
	switch status := (sftp.StatusError{Code: f.number()}); status.FxCode() {
	case sftp.ErrSSHFxOk:
		return nil
	case sftp.ErrSSHFxEOF:
		return io.EOF
	case sftp.ErrSSHFxNoSuchFile:
		return fs.ErrNotExist
	case sftp.ErrSSHFxPermissionDenied:
		return fs.ErrPermission
	default:
		message := fields{rest: f.rest} // some servers send none
		return &refusal{status, string(message.next(min(message.number(), 200)))}
	}
}

// refusal is a status with the server's words, which pkg/sftp's type cannot be given.
type refusal struct {
	status  sftp.StatusError
	message string
}

func (r *refusal) Error() string {
	return fmt.Sprintf("the SFTP server answered %q (%v)", r.message, r.status.FxCode())
}

func (r *refusal) Unwrap() error { return &r.status }

func (f *fields) attributes() *entry {
	const typeBits, regularType, folderType, linkType = 0o170000, 0o100000, 0o040000, 0o120000
	var size uint64
	var mode uint32
	e, flags := new(entry), f.number()
	if flags&attrSize != 0 {
		size = f.long()
	}
	if flags&attrOwner != 0 {
		f.long()
	}
	if flags&attrMode != 0 {
		mode = f.number()
	}
	if flags&attrTimes != 0 {
		f.number() // of the last access
		e.mtime = int64(f.number()) * second
	}
	if flags&attrExtended != 0 {
		for count := f.number(); count > 0 && !f.malformed; count-- {
			f.bytes()
			f.bytes()
		}
	}
	e.perm = fs.FileMode(mode).Perm()
	switch mode & typeBits {
	case regularType, 0:
		e.kind, e.size = regular, int64(size)
	case folderType:
		e.kind = folder
	case linkType:
		e.kind = symlink
	default:
		e.kind = special
	}
	return e
}
