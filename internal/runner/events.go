package runner

import (
	"bytes"
	"encoding/json"
	"io"
	"os"

	"github.com/gpudev-go/gpudev/internal/base/errs"
	"github.com/gpudev-go/gpudev/internal/base/event"
	"github.com/gpudev-go/gpudev/internal/runner/logtail"
)

// storedEvent is a line of a run's events file. Its JSON is part of the state format.
type storedEvent struct {
	Kind    event.Kind `json:"kind"`
	Message errs.Text  `json:"message"`
}

// emit also stores an attendant's events, for the run's followers.
func (d *driver) emit(kind event.Kind, format string, args ...any) {
	news := event.New(kind, format, args...)
	if d.post(news); d.how.attending {
		d.storeEvent(news)
	}
}

func (r *Run) storeEvent(news event.Event) {
	line, _ := json.Marshal(storedEvent{news.Kind, news.Message})        // strings always encode
	_, _ = appendTo(r.folder.Files().Events()).Write(append(line, '\n')) // the attendant's own log has it too
}

// storedEvents tells a follower what attendants have had to say.
type storedEvents struct {
	run    *Run
	offset int64
}

func (s *storedEvents) replay() {
	path := s.run.folder.Files().Events()
	size := logtail.Size(path)
	if size <= s.offset {
		return
	}
	file, err := os.Open(path)
	if err != nil {
		return
	}
	defer func() { _ = file.Close() }()
	text, _ := io.ReadAll(io.NewSectionReader(file, s.offset, size-s.offset)) // the next call reads the rest
	for line := range bytes.Lines(text[:bytes.LastIndexByte(text, '\n')+1]) {
		s.offset += int64(len(line))
		var stored storedEvent
		if json.Unmarshal(line, &stored) == nil {
			s.run.post(event.Event{Kind: stored.Kind, Message: stored.Message})
		}
	}
}
