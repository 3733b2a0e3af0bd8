package remote

import (
	"cmp"
	"io"
	"os"
	"time"

	"golang.org/x/term"

	"github.com/gpudev-go/gpudev/internal/ssh/sshconn"
)

// The size is polled, since a library must not take SIGWINCH from its program.
const resizePoll = 100 * time.Millisecond

// Terminal is a command's terminal, and the local one that it mirrors, if any.
type Terminal struct {
	sshconn.Terminal
	local *os.File
}

// TerminalOf mirrors whichever of the two is a terminal.
func TerminalOf(stdin io.Reader, stdout io.Writer) *Terminal {
	out, _ := stdout.(*os.File)
	in, _ := stdin.(*os.File)
	for _, file := range []*os.File{out, in} {
		if columns, rows, ok := sizeOf(file); ok {
			return &Terminal{sshconn.Terminal{Name: cmp.Or(os.Getenv("TERM"), "xterm"), Columns: columns, Rows: rows}, file}
		}
	}
	return &Terminal{Terminal: sshconn.Terminal{Name: "xterm", Columns: 80, Rows: 24}}
}

// sizeOf avoids File.Fd, which races with Close.
func sizeOf(file *os.File) (columns, rows int, ok bool) {
	raw, err := file.SyscallConn()
	if err != nil || raw.Control(func(fd uintptr) { columns, rows, err = term.GetSize(int(fd)) }) != nil || err != nil {
		return 0, 0, false
	}
	return cmp.Or(columns, 80), cmp.Or(rows, 24), true
}

func (t Terminal) followSize(s *session) {
	for t.local != nil && s.Alive() {
		if columns, rows, ok := sizeOf(t.local); ok && (columns != t.Columns || rows != t.Rows) {
			t.Columns, t.Rows = columns, rows
			s.Resize(columns, rows)
		}
		time.Sleep(resizePoll)
	}
}
