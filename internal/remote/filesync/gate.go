package filesync

import (
	"context"
	"io"
)

// gate opens when it is closed as a channel. A nil one is open.
type gate chan struct{}

func (g gate) isOpen() bool {
	select {
	case <-g:
		return true
	default:
		return g == nil
	}
}

func (g gate) wait(ctx context.Context) error {
	if g.isOpen() {
		return nil
	}
	select {
	case <-g:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

const mostHeld = 1 << 20

// heldWriter passes nothing on until a gate opens, but lets its caller work ahead.
type heldWriter struct {
	ctx   context.Context
	to    io.Writer
	until gate
	held  []byte
}

func (w *heldWriter) Write(p []byte) (int, error) {
	if !w.until.isOpen() && len(w.held)+len(p) <= mostHeld {
		w.held = append(w.held, p...)
		return len(p), nil
	}
	if err := w.release(); err != nil {
		return 0, err
	}
	return w.to.Write(p)
}

// release waits for the gate, and passes on what is held.
func (w *heldWriter) release() error {
	if err := w.until.wait(w.ctx); err != nil || len(w.held) == 0 {
		return err
	}
	_, err := w.to.Write(w.held)
	w.held = nil
	return err
}
