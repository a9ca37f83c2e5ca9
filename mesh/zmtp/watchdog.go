package zmtp

import (
	"encoding/binary"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/clock"
)

const (
	// ttlUnit is the unit of a ping's time to live.
	ttlUnit = 100 * time.Millisecond
	// maxPingContextBytes limits the part of a ping that a pong echoes.
	maxPingContextBytes = 16
	// minProgressBytes is the growth of a partial message that restarts ReadTimeout.
	minProgressBytes = 16 << 10
)

// A readTimeout limits the time until a peer's next input. The zero value has no limit.
type readTimeout struct {
	duration time.Duration
	name     string // identifies the timeout in the error
	// belowMinProgress means that the last input was under minProgressBytes, so the timeout does not restart.
	belowMinProgress bool
}

// A watchdog enforces HandshakeTimeout, schedules pings, and drops a peer whose readTimeout expires. The
// readTimeout is suspended while this side is not reading: during ServeStream, and while paused.
type watchdog struct {
	mu            sync.Mutex        // guards the fields below; acquired after Socket.mu and inbox.mu
	timer         *dispatcher.Timer // nil once the connection has ended
	lazyTimer     clock.LazyTimer   // the expiry of timer, after the handshake
	handshakeDone bool
	serving       bool // ServeStream has not returned
	paused        bool
	readTimeout   readTimeout   // set by the last input, or by a later ping
	readDeadline  clock.Instant // when readTimeout expires, or Never
	nextPing      clock.Instant // or Never
	lastProgress  clock.Instant // when input last made progress, or a pause ended
}

func (p *Peer) startWatchdog() {
	w := &p.watchdog
	w.mu.Lock()
	defer w.mu.Unlock()
	w.readDeadline, w.nextPing = clock.Never, clock.Never
	w.timer = p.socket.dispatcher.AfterFunc(p.socket.opts.HandshakeTimeout, p.handleTimer)
}

// endHandshake stops the handshake timeout, and starts pings if pingInterval is positive.
func (w *watchdog) endHandshake(pingInterval time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.handshakeDone = true
	if w.timer != nil {
		w.timer.Stop()
	}
	if pingInterval > 0 {
		w.nextPing = clock.Now().Add(pingInterval)
		w.ensureTimerBy(w.nextPing)
	}
}

func (w *watchdog) stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer != nil {
		w.timer.Stop()
		w.timer = nil
	}
}

// ensureTimerBy makes the timer fire no later than deadline. The caller must hold mu.
func (w *watchdog) ensureTimerBy(deadline clock.Instant) {
	if w.handshakeDone && w.timer != nil && w.lazyTimer.ArmBy(deadline) {
		w.timer.Reset(deadline.Sub(clock.Now()))
	}
}

// updateDeadline recomputes readDeadline, which is Never unless this side is reading. The caller must hold mu.
func (w *watchdog) updateDeadline() {
	w.readDeadline = clock.Never
	if w.readTimeout.duration > 0 && !w.serving && !w.paused {
		if !w.readTimeout.belowMinProgress {
			w.lastProgress = clock.Now()
		}
		w.readDeadline = w.lastProgress.Add(w.readTimeout.duration)
		w.ensureTimerBy(w.readDeadline)
	}
}

func (w *watchdog) setServing(serving bool, next readTimeout) {
	w.mu.Lock()
	w.serving, w.readTimeout = serving, next
	w.updateDeadline()
	w.mu.Unlock()
}

// runIfServing calls f if ServeStream is running, and prevents that from returning until f has.
func (w *watchdog) runIfServing(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.serving {
		f()
	}
}

func (w *watchdog) setPaused(paused bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.paused, w.lastProgress = paused, clock.Now()
	w.updateDeadline()
}

// checkDeadlines returns an error if a timeout has expired. Otherwise it rearms the timer, and reports whether
// a ping is due.
func (w *watchdog) checkDeadlines(o *Options) (ping bool, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	now := clock.Now()
	switch {
	case !w.handshakeDone:
		return false, fmt.Errorf("the handshake exceeded HandshakeTimeout, which is %v", o.HandshakeTimeout)
	case now >= w.readDeadline:
		return false, fmt.Errorf("the peer sent too little input within %s, which is %v", w.readTimeout.name, w.readTimeout.duration)
	case now >= w.nextPing:
		ping, w.nextPing = true, now.Add(o.HeartbeatInterval)
		// updateDeadline would count each ping as progress.
		if deadline := now.Add(o.HeartbeatTimeout); deadline < w.readDeadline {
			w.readTimeout = readTimeout{duration: o.HeartbeatTimeout, name: "HeartbeatTimeout"}
			if !w.serving && !w.paused {
				w.readDeadline = deadline
			}
		}
	}
	w.lazyTimer.Disarm()
	w.ensureTimerBy(min(w.readDeadline, w.nextPing))
	return ping, nil
}

func (p *Peer) handleTimer() {
	ping, err := p.watchdog.checkDeadlines(&p.socket.opts)
	switch {
	case err != nil:
		p.dropWithCause(err)
	case ping:
		// The time to live is zero, because libzmq would enforce it even on a connection that it has stopped
		// reading.
		p.sendCommand(encodeCommand("PING", []byte{0, 0}))
	}
}

// computeReadTimeout returns the timeout for the next input, after a read that left pending bytes of a partial
// message.
func (p *Peer) computeReadTimeout(consumed, pending int) readTimeout {
	belowMinProgress := consumed == 0 && p.progressBytes > 0 && pending-p.progressBytes < minProgressBytes
	if !belowMinProgress {
		p.progressBytes = pending
	}
	if pending > 0 {
		return readTimeout{p.socket.opts.ReadTimeout, "ReadTimeout in the middle of a message", belowMinProgress}
	}
	return readTimeout{duration: p.pingTTL, name: "its ping's time to live"}
}

func (p *Peer) handlePing(data []byte) error {
	if len(data) < 2 {
		return errors.New("a ping has no time to live")
	}
	p.pingTTL = time.Duration(binary.BigEndian.Uint16(data)) * ttlUnit
	p.sendCommand(encodeCommand("PONG", data[2:min(len(data), 2+maxPingContextBytes)]))
	return nil
}
