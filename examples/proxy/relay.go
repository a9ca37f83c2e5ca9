package main

import (
	"errors"
	"io"
	"sync/atomic"

	"github.com/baton/baton/net"
)

// A relay is the handler of one stream of a pair. It writes that stream's input to the other stream.
type relay struct {
	to       net.Stream
	eofCount *atomic.Int32 // shared by the pair: the number of directions that have reached EOF
}

// startRelays forwards the input of a to b, and that of b to a.
func startRelays(a, b net.Stream) {
	eofCount := new(atomic.Int32)
	// With Guard, the peers see a reset instead of EOF even if the proxy crashes.
	err := errors.Join(a.Guard(), b.Guard(), a.Attach(relay{b, eofCount}), b.Attach(relay{a, eofCount}))
	if err != nil {
		_, _ = a.Abort(), b.Abort() // one of them is already closed
	}
}

func (r relay) ServeStream(from net.Stream) error {
	input, readErr := from.Pending()
	from.Discard(len(input))
	if len(input) > 0 {
		// This blocks while the other peer is not reading, which applies back-pressure to this one.
		if _, err := r.to.Write(input); err != nil {
			return from.Abort()
		}
	}
	switch {
	case readErr == nil:
		return nil
	case !errors.Is(readErr, io.EOF):
		return from.Abort()
	case r.eofCount.Add(1) == 2:
		return errors.Join(r.to.Close(), from.Close())
	default:
		_ = r.to.CloseWrite() // if that stream has failed, its own relay handles the error
		// PauseReads keeps the stream open for the other direction.
		return from.PauseReads()
	}
}

// HandleClose resets the other stream, unless both directions reached EOF.
func (r relay) HandleClose() {
	if r.eofCount.Load() < 2 {
		_ = r.to.Abort() // it may have closed first
	}
}
