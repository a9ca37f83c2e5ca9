package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"
	"os"
	"strconv"
	"time"

	"github.com/baton/baton/uwsgi"
)

const (
	// pollInterval is how often a stream checks the event log, to which another process may append.
	pollInterval = 100 * time.Millisecond
	// heartbeatInterval is shorter than nginx's read timeout for an idle response.
	heartbeatInterval = 20 * time.Second
)

// An event records that a note was created, or that an attachment was added to it.
type event struct {
	Note       string `json:"note"`
	Attachment string `json:"attachment,omitempty"`
}

func (s *store) openEventLog() (*os.File, error) {
	return os.OpenFile(s.joinPath("events"), os.O_RDWR|os.O_APPEND|os.O_CREATE, 0o600)
}

func (s *store) appendEvent(e event) error {
	file, err := s.openEventLog()
	if err != nil {
		return err
	}
	return errors.Join(json.NewEncoder(file).Encode(e), file.Close())
}

// streamEvents sends the changes as server-sent events. An event's id is its end offset in the event log, so
// a client that reconnects with Last-Event-ID misses no event, whichever process serves it.
func (a *api) streamEvents(w http.ResponseWriter, r *http.Request) error {
	file, err := a.store.openEventLog()
	if err != nil {
		return err
	}
	defer file.Close()
	offset, err := findResumeOffset(file, r.Header.Get("Last-Event-ID"))
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Accel-Buffering", "no")
	fmt.Fprintf(w, "retry: 500\nid: %d\n\n", offset)
	// Send missed events first, since a draining process ends the stream immediately.
	offset = sendEvents(w, file, offset)
	poll, heartbeat := time.Tick(pollInterval), time.Tick(heartbeatInterval)
	for http.NewResponseController(w).Flush() == nil {
		select {
		case <-poll:
			offset = sendEvents(w, file, offset)
		case <-heartbeat:
			fmt.Fprint(w, ":\n\n")
		case <-uwsgi.Draining(r.Context()):
			return nil
		case <-r.Context().Done():
			return nil
		}
	}
	return nil
}

// findResumeOffset returns the offset that lastID encodes, or the end of file if lastID is empty.
func findResumeOffset(file *os.File, lastID string) (int64, error) {
	end, err := file.Seek(0, io.SeekEnd)
	if err != nil || lastID == "" {
		return end, err
	}
	offset, err := strconv.ParseInt(lastID, 10, 64)
	previousByte := []byte{'\n'}
	if err == nil && offset != 0 {
		_, err = file.ReadAt(previousByte, offset-1)
	}
	if err != nil || previousByte[0] != '\n' {
		return 0, badRequestError(fmt.Sprintf("Last-Event-ID %.40q is not the id of an event", lastID))
	}
	return offset, nil
}

// sendEvents writes the complete lines of file from offset on, and returns the offset after them.
func sendEvents(w io.Writer, file *os.File, offset int64) int64 {
	lines := bufio.NewReader(io.NewSectionReader(file, offset, math.MaxInt64-offset))
	for {
		line, err := lines.ReadString('\n')
		if err != nil {
			return offset
		}
		offset += int64(len(line))
		fmt.Fprintf(w, "id: %d\ndata: %s\n", offset, line)
	}
}
