//go:build linux || darwin

package sshserver

import (
	"encoding/binary"
	"errors"
	"io"
	"os"
	"time"

	"github.com/creack/pty"
	"golang.org/x/crypto/ssh"
	"golang.org/x/sys/unix"
)

// Once its command has exited, a terminal is read until it has been quiet for
// this long, since a background process may hold it open for good.
const terminalQuiet = 250 * time.Millisecond

type terminal struct {
	kind          string // $TERM
	master, slave *os.File
}

func newTerminal(payload []byte) (*terminal, error) {
	var request struct {
		Kind                         string
		Columns, Rows, Width, Height uint32
		Modes                        []byte
	}
	if err := ssh.Unmarshal(payload, &request); err != nil {
		return nil, err
	}
	master, slave, err := pty.Open()
	if err != nil {
		return nil, err
	}
	defer closeAll(master)
	// Only a descriptor that is non-blocking from the start obeys Close and deadlines.
	fd, err := unix.FcntlInt(master.Fd(), unix.F_DUPFD_CLOEXEC, 0)
	if err != nil {
		closeAll(slave)
		return nil, err
	}
	err = unix.SetNonblock(fd, true)
	t := &terminal{kind: request.Kind, master: os.NewFile(uintptr(fd), master.Name()), slave: slave}
	if err = errors.Join(err, t.setSize(request.Columns, request.Rows), setModes(int(slave.Fd()), request.Modes)); err != nil {
		t.close()
		return nil, err
	}
	return t, nil
}

// close hangs up on whatever still runs on the terminal.
func (t *terminal) close() { closeAll(t.master, t.slave) }

func (t *terminal) resize(payload []byte) error {
	var size struct{ Columns, Rows, Width, Height uint32 }
	if err := ssh.Unmarshal(payload, &size); err != nil {
		return err
	}
	return t.setSize(size.Columns, size.Rows)
}

func (t *terminal) setSize(columns, rows uint32) error {
	raw, err := t.master.SyscallConn()
	if err != nil {
		return err
	}
	closed := raw.Control(func(fd uintptr) {
		err = unix.IoctlSetWinsize(int(fd), unix.TIOCSWINSZ, &unix.Winsize{Col: uint16(columns), Row: uint16(rows)})
	})
	return errors.Join(closed, err)
}

// wake makes a waiting copyTo notice that the command has exited.
func (t *terminal) wake() { _ = t.master.SetReadDeadline(time.Now().Add(terminalQuiet)) }

func (t *terminal) copyTo(w io.Writer, exited <-chan struct{}) {
	// More than a terminal buffers: anything past it is a background process's chatter.
	left := 1 << 20
	buffer := make([]byte, 32<<10)
	for left > 0 {
		n, err := t.master.Read(buffer)
		if _, failed := w.Write(buffer[:n]); failed != nil || err != nil {
			return
		}
		select {
		case <-exited:
			left -= max(n, 16<<10)
			t.wake()
		default:
		}
	}
}

var controlCharacters = map[byte]int{
	ssh.VINTR: unix.VINTR, ssh.VQUIT: unix.VQUIT, ssh.VERASE: unix.VERASE, ssh.VKILL: unix.VKILL,
	ssh.VEOF: unix.VEOF, ssh.VSUSP: unix.VSUSP, ssh.VWERASE: unix.VWERASE,
}

// setModes applies the modes of RFC 4254, section 8, that matter without a serial line.
func setModes(fd int, modes []byte) error {
	state, err := unix.IoctlGetTermios(fd, getTermios)
	if err != nil {
		return err
	}
	flags := map[byte]struct {
		word *termiosFlags
		bit  termiosFlags
	}{
		ssh.ICRNL: {&state.Iflag, unix.ICRNL}, ssh.INLCR: {&state.Iflag, unix.INLCR}, ssh.IGNCR: {&state.Iflag, unix.IGNCR},
		ssh.IXON: {&state.Iflag, unix.IXON}, ssh.IUTF8: {&state.Iflag, unix.IUTF8},
		ssh.ISIG: {&state.Lflag, unix.ISIG}, ssh.ICANON: {&state.Lflag, unix.ICANON}, ssh.IEXTEN: {&state.Lflag, unix.IEXTEN},
		ssh.ECHO: {&state.Lflag, unix.ECHO}, ssh.ECHOCTL: {&state.Lflag, unix.ECHOCTL},
		ssh.OPOST: {&state.Oflag, unix.OPOST}, ssh.ONLCR: {&state.Oflag, unix.ONLCR}, ssh.OCRNL: {&state.Oflag, unix.OCRNL},
	}
	const lastOpcode, noCharacter = 159, 255
	for ; len(modes) >= 5 && modes[0] != 0 && modes[0] <= lastOpcode; modes = modes[5:] {
		value := binary.BigEndian.Uint32(modes[1:])
		if index, known := controlCharacters[modes[0]]; known && value != noCharacter {
			state.Cc[index] = byte(value)
		}
		if flag, known := flags[modes[0]]; known {
			*flag.word &^= flag.bit
			if value != 0 {
				*flag.word |= flag.bit
			}
		}
	}
	return unix.IoctlSetTermios(fd, setTermios, state)
}
