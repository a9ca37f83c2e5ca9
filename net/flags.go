package net

import "sync/atomic"

// connFlags is one atomic word that holds a connection's closeState, its outputState and its flags, so that one
// operation can change one of them and observe the others.
type connFlags struct{ atomic.Uint32 }

// A closeState is the progress of a graceful close. It only increases, each time by one compare-and-swap, and may
// skip states. An abort or Server.Close closes the watch in any state, without changing it.
//
//	open            -> writeClosed       any goroutine, when a close starts; the flush task, when the peer
//	                                     has disconnected
//	any earlier     -> shutdownPending   the task, when it starts to linger or Server.CloseGrace starts
//	shutdownPending -> halfClosed        the holder of writeMu, when the write queue is empty
//	any earlier     -> closePending      any goroutine, in a close with TLS or with queued output
//	closePending    -> closed            the holder of writeMu, when the write queue is empty
//	any earlier     -> closed            any goroutine, in a close with neither
//
// In the two pending states the flush task is scheduled and the linger timer runs, unless the goroutine that entered
// the state completes it at once. Stream.CloseWrite blocks until it is complete, and so needs no state.
type closeState uint32

const (
	stateOpen            closeState = iota
	stateWriteClosed                // from here on, TryWrite and WriteSoon queue no more output
	stateShutdownPending            // shutdown(SHUT_WR) follows the queued output
	stateHalfClosed                 // the write side is shut down, and input is still read
	stateClosePending               // from here on, Stream's methods fail; close(2) follows the queued output
	stateClosed                     // the watch was closed gracefully

	closeStateMask = 0b111
)

// An outputState records whether the peer can have received all output. Only the holder of writeMu changes it.
//
//	intact -> failed    a blocking write failed, or the flush task found the peer disconnected
//	failed -> intact    a later blocking write succeeded
//	any    -> dropped   queued output was discarded, or a close interrupted a write; this is final
type outputState uint32

const (
	outputIntact  outputState = 0
	outputFailed  outputState = 0b01 << 3 // a handler's error, or a close with queued output, aborts the stream
	outputDropped outputState = 0b11 << 3 // in addition, every close is a reset

	outputStateMask = 0b11 << 3
)

// The flags are independent of each other and of the two states.
const (
	// flagDetached suspends the task. Detach and a completed connect set it, and Attach clears it under readMu.
	flagDetached uint32 = 1 << (iota + 5)
	// flagInHandler is set by the task while it calls the handler.
	flagInHandler
	// flagOpened means that onOpen was called or is nil, so onClose must be called. The task sets it.
	flagOpened
	// flagOpening means that onOpen was the latest call, so input that is pending is new to the handler. The task
	// sets and clears it.
	flagOpening
	// flagMissedEvent makes the holder of readMu requeue the task. The task sets it when it fails to lock readMu,
	// and so does Attach. The task clears it under readMu.
	flagMissedEvent
	// flagPaused is set by PauseReads and cleared by ResumeReads.
	flagPaused
	// flagResumed restarts the timeouts. ResumeReads and Attach set it, and the task clears it.
	flagResumed
	// flagNoMemory means that the input buffer could not grow within MaxMemory. It changes under readMu.
	flagNoMemory
	// flagWriteDeferred makes the task flush the write queue when the handler returns. It changes under writeMu.
	flagWriteDeferred
	// flagWritePending means that the flush task is responsible for the write queue. It changes under flusher.mu,
	// and is cleared only by the holder of writeMu.
	flagWritePending
	// flagResetOnClose is set by Guard and by an abort, and on TCP mirrors a zero SO_LINGER. A graceful close or
	// shutdown of a TCP socket clears it.
	flagResetOnClose
	// flagPeerReset means that a send consumed ECONNRESET, which the kernel reports only once, so that a read must
	// report it in place of io.EOF. It is never cleared.
	flagPeerReset
	// flagCloseIfIdle is set by Server.CloseIdleStreams. The task clears it when it next waits.
	flagCloseIfIdle
	// flagReattached exempts the stream from Server.CloseIdleStreams. Attach sets it after Detach, and it is never cleared.
	flagReattached
	// flagMultiplexed means that the handler is a Multiplexer. Attach changes it, under readMu.
	flagMultiplexed
	// flagLingerRequested makes the task end as if the handler had returned io.EOF. Linger sets it, and it is never cleared.
	flagLingerRequested
	// flagLargeInput means that the latest read into an empty buffer returned at least smallReadSize. It changes under readMu.
	flagLargeInput
	// flagCorkRequested gives the next send MSG_MORE. Cork or WriteLater sets it, and that send clears it.
	flagCorkRequested
	// flagCorked means that the kernel may be holding output back, and that flusher.corkTimer runs. A sender sets it.
	flagCorked

	// flagsOutputQueued has a bit set whenever writeMu is unlocked and the write queue is not empty.
	flagsOutputQueued = flagWriteDeferred | flagWritePending
)

func getCloseState(flags uint32) closeState { return closeState(flags & closeStateMask) }

// isPending reports whether a shutdown or a close waits for the write queue.
func (s closeState) isPending() bool { return s == stateShutdownPending || s == stateClosePending }

func (f *connFlags) has(flag uint32) bool     { return f.Load()&flag != 0 }
func (f *connFlags) closeState() closeState   { return getCloseState(f.Load()) }
func (f *connFlags) outputState() outputState { return outputState(f.Load() & outputStateMask) }

// assign sets or clears flag. It writes the word only if that changes it.
func (f *connFlags) assign(flag uint32, isSet bool) {
	switch {
	case f.has(flag) == isSet:
	case isSet:
		f.Or(flag)
	default:
		f.And(^flag)
	}
}

// isClosing reports whether the stream is closed to its callers, though output may still be queued.
func (f *connFlags) isClosing() bool { return f.closeState() >= stateClosePending }

// advanceCloseState raises the close state to at least state, and returns the previous word.
func (f *connFlags) advanceCloseState(state closeState) (previous uint32) {
	for {
		previous = f.Load()
		if getCloseState(previous) >= state || f.CompareAndSwap(previous, previous&^closeStateMask|uint32(state)) {
			return previous
		}
	}
}

// setOutputState changes the output state, unless it is outputDropped. The caller must hold writeMu.
func (f *connFlags) setOutputState(state outputState) {
	switch current := f.outputState(); {
	case current == state, current == outputDropped:
	case state == outputIntact:
		f.And(^uint32(outputStateMask))
	default:
		f.Or(uint32(state))
	}
}

// setIfOpen sets flag and reports true, unless the close state is past stateOpen.
func (f *connFlags) setIfOpen(flag uint32) bool {
	for old := f.Load(); getCloseState(old) == stateOpen; old = f.Load() {
		if old&flag != 0 || f.CompareAndSwap(old, old|flag) {
			return true
		}
	}
	return false
}
