package main

import (
	"bytes"
	"errors"
	"fmt"
	"log"
	"sync"
	"unicode"

	"github.com/baton/baton/net"
)

const maxLineBytes = 4096

// A room is the set of connected clients, and the handler of their streams.
type room struct {
	mu        sync.Mutex // guards the fields below, and gives all clients the same order of lines
	names     map[net.Stream]string
	joinCount int
}

func (r *room) addClient(s net.Stream) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.joinCount++
	name := fmt.Sprint("guest", r.joinCount)
	r.names[s] = name
	r.broadcast(s, "* %s joined\n", name)
	return s.TryWrite(fmt.Appendf(nil, "* you are %s\n", name))
}

func (r *room) removeClient(s net.Stream) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.broadcast(s, "* %s left\n", r.names[s])
	delete(r.names, s)
}

// ServeStream consumes one line. The server calls it again while more input is pending.
func (r *room) ServeStream(s net.Stream) error {
	input, _ := s.Pending()
	line, _, hasNewline := bytes.Cut(input, []byte("\n"))
	if !hasNewline {
		return nil
	}
	s.Discard(len(line) + 1)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.broadcast(s, "%s: %s\n", r.names[s], bytes.Map(dropControlChar, line))
	return nil
}

// dropControlChar removes control characters, so that a client cannot send escape sequences to other
// clients' terminals.
func dropControlChar(c rune) rune {
	if unicode.IsControl(c) {
		return -1
	}
	return c
}

// broadcast sends a line to every client except from. The caller must hold r.mu, which is safe because
// TryWrite and Abort never block.
func (r *room) broadcast(from net.Stream, format string, args ...any) {
	line := fmt.Appendf(nil, format, args...)
	for s, name := range r.names {
		// Any other error means that the stream is already closing.
		if s != from && errors.Is(s.TryWrite(line), net.ErrOutputFull) {
			log.Printf("disconnecting %s: its unsent output exceeds -behind", name)
			_ = s.Abort() // it may have closed concurrently
		}
	}
}
