package filesync

import (
	"encoding/binary"
	"io/fs"
	"math"
	"sync"
)

// The requests of SFTP version 3 that volleys make.
const (
	fxpOpen     = 3
	fxpClose    = 4
	fxpRead     = 5
	fxpWrite    = 6
	fxpSetstat  = 9
	fxpFsetstat = 10
	fxpOpendir  = 11
	fxpReaddir  = 12
	fxpRemove   = 13
	fxpMkdir    = 14
	fxpStat     = 17
	fxpRename   = 18
	fxpExtended = 200
)

// Flags for opening a file.
const (
	openToRead   = 0x01
	openToCreate = 0x02 | 0x08 | 0x20 // write, create, exclusive
)

const (
	posixRename     = "posix-rename@openssh.com"
	limitsExtension = "limits@openssh.com"
	volleyBuffer    = 64 << 10
)

// volley is many requests that are sent in order and then awaited together,
// which takes one round trip. pkg/sftp sends a request only in a call that
// waits for it, so it cannot keep an order without a round trip for each, and
// it spends a goroutine and an SSH packet on every one.
//
// A server must keep the order of requests that concern one file, and of no others.
type volley struct {
	session    *sftpSession
	packets    []byte
	start      int // of the last packet
	unanswered sync.WaitGroup
}

func (s *sftpSession) volley() *volley { return &volley{session: s} }

// wait ends with the last answer or with the session. The volley can then be used again.
func (v *volley) wait() {
	v.send()
	v.unanswered.Wait()
}

func (v *volley) send() {
	if len(v.packets) > 0 {
		v.session.stream.writePackets(v.packets)
		v.packets = v.packets[:0]
	}
}

// begin starts a packet with its first field, which is a name or a handle in all of them.
func (v *volley) begin(kind byte, subject string, r *request) *request {
	if len(v.packets) >= volleyBuffer {
		v.send()
	}
	r.unanswered = &v.unanswered
	v.unanswered.Add(1)
	v.start = len(v.packets)
	v.packets = append(v.packets, 0, 0, 0, 0, kind)
	v.number(v.session.stream.expect(r))
	v.text(subject)
	return r
}

// grown takes the packets once the last has another field.
func (v *volley) grown(packets []byte) {
	binary.BigEndian.PutUint32(packets[v.start:], uint32(len(packets)-v.start-lengthSize))
	v.packets = packets
}

func (v *volley) number(n uint32) { v.grown(binary.BigEndian.AppendUint32(v.packets, n)) }

func (v *volley) text(text string) {
	v.number(uint32(len(text)))
	v.grown(append(v.packets, text...))
}

func (v *volley) extent(part span) {
	v.grown(binary.BigEndian.AppendUint64(v.packets, uint64(part.offset)))
	v.number(uint32(part.length))
}

func (v *volley) mode(perm fs.FileMode) {
	v.number(attrMode)
	v.number(uint32(perm))
}

func (v *volley) open(name string) *request {
	r := v.begin(fxpOpen, name, &request{expects: fxpHandle})
	v.number(openToRead)
	v.number(0)
	return r
}

// create asks for a private file, but a server need not heed that.
func (v *volley) create(name string) *request {
	r := v.begin(fxpOpen, name, &request{expects: fxpHandle})
	v.number(openToCreate)
	v.mode(0o600)
	return r
}

// openFolder is refused for a folder that can be read but not entered, which OpenSSH would list as empty.
func (v *volley) openFolder(name string) *request {
	return v.begin(fxpOpendir, name+"/.", &request{expects: fxpHandle})
}

func (v *volley) close(handle string) *request { return v.begin(fxpClose, handle, new(request)) }

// read lends the data to got, which must not block. The request's unread says how much the server left out.
func (v *volley) read(handle string, part span, got func(data []byte)) *request {
	r := v.begin(fxpRead, handle, &request{expects: fxpData, got: got, unread: part.length})
	v.extent(part)
	return r
}

func (v *volley) write(handle string, data []byte, offset int) *request {
	r := v.begin(fxpWrite, handle, new(request))
	v.extent(span{int64(offset), int64(len(data))})
	v.grown(append(v.packets, data...))
	return r
}

// readFolder calls found, which must not block, for some more names. After the last it fails with io.EOF.
func (v *volley) readFolder(handle string, found func(name string, e *entry) error) *request {
	return v.begin(fxpReaddir, handle, &request{expects: fxpName, found: found})
}

func (v *volley) stat(name string) *request {
	return v.begin(fxpStat, name, &request{expects: fxpAttrs})
}

func (v *volley) setMode(handle string, perm fs.FileMode) *request {
	r := v.begin(fxpFsetstat, handle, new(request))
	v.mode(perm)
	return r
}

func (v *volley) setModeAndTime(name string, e *entry) *request {
	r := v.begin(fxpSetstat, name, new(request))
	v.number(attrMode | attrTimes)
	v.number(uint32(e.perm))
	v.number(wholeSeconds(e.mtime))
	v.number(wholeSeconds(e.mtime))
	return r
}

func wholeSeconds(mtime int64) uint32 { return uint32(min(max(mtime/second, 0), math.MaxUint32)) }

func (v *volley) makeFolder(name string) *request {
	r := v.begin(fxpMkdir, name, new(request))
	v.mode(0o700)
	return r
}

func (v *volley) remove(name string) *request { return v.begin(fxpRemove, name, new(request)) }

func (v *volley) rename(from, to string) *request {
	r := new(request)
	if _, ok := v.session.HasExtension(posixRename); ok {
		v.begin(fxpExtended, posixRename, r)
		v.text(from)
	} else {
		// This fails over an existing file, which is better than a moment without one.
		v.begin(fxpRename, from, r)
	}
	v.text(to)
	return r
}

func (v *volley) limits() *request {
	return v.begin(fxpExtended, limitsExtension, &request{expects: fxpLimits})
}
