package dispatcher

import (
	"sync/atomic"

	"github.com/baton/baton/poller"
)

// A watchState is the part of a watch that goroutines update concurrently. Each transition is a
// pure function, applied with one compare-and-swap, so that a test can explore every interleaving.
// The word holds two state machines, and some independent flags.
//
// The task is idle, or scheduled (queued or running). The goroutine that sets stateScheduled queues
// the watch, and only the worker that ran it clears the bit.
//
//	from       to         transition               by
//	idle       scheduled  requestRun, recordEvent  any goroutine; sets stateRerun
//	idle       scheduled  markClosed               the goroutine that called close(2)
//	scheduled  scheduled  requestRun, recordEvent  any goroutine; sets stateRerun
//	scheduled  scheduled  startRun                 the worker; clears stateRerun
//	scheduled  scheduled  finishRun, stateRerun    the worker, which queues the watch again
//	scheduled  idle       finishRun, otherwise     the worker
//
// The descriptor goes through each of its states once. It is closing when neither stateOpen nor
// stateClosed is set, and the zero word is an unused watch.
//
//	from       to         transition               by
//	unused     open       loop.openWatch           the registering goroutine, under loop.mu
//	open       closing    close                    any holder of a reference; acquire now fails
//	closing    closing    release                  the last holder, which then calls close(2)
//	closing    closed     markClosed               that goroutine
//	closed     unused     Watch.finishRun          the worker, which then calls HandleClose
//
// The other bits follow. loop.openWatch sets their initial values, and may set stateScheduled.
//
//	bits               set by                    cleared by
//	pending            recordEvent               startBatch, startRun
//	statePrepared      startBatch                startRun
//	edge               recordEvent               consumeEdge, in Wait or OnWritable
//	interest           setInterest               setInterest
//	registered         Watch.arm, under mu       never
//	stateSystemRun     the running task          startRun
//	stateHungUp        recordEvent               never
//	stateUrgent        recordEvent               never
//	stateHasWaitState  lockWaitState, under mu   unlockWaitState, under mu
//	stateLimitExempt   SetWorkerLimitExempt      SetWorkerLimitExempt
//	stateExternalFD    loop.openWatch            never
//	stateBatcher       loop.openWatch            never
type watchState uint64

const (
	// The low bits are the poller.Ready that has not been passed to the task yet.
	pendingBits = watchState(poller.Readable | poller.Writable | poller.Hangup)

	// Each shift is the position of a pair of Readable and Writable bits.
	interestShift   = 3 // directions that run the task
	edgeShift       = 5 // edges that Wait has not consumed yet
	registeredShift = 7 // directions that the poller watches
	directionMask   = poller.Readable | poller.Writable
)

const (
	stateOpen         watchState = 1 << (9 + iota) // Close has not been called
	stateClosed                                    // close(2) has returned
	stateScheduled                                 // the task is queued or running
	stateRerun                                     // a run was requested and has not started
	stateSystemRun                                 // that run is a system task
	stateHungUp                                    // the poller has reported Hangup
	stateUrgent                                    // the poller has reported Urgent
	stateHasWaitState                              // Watch.waitState is not nil
	stateLimitExempt                               // every run is a system task
	stateExternalFD                                // the descriptor may have duplicates, or may not be a socket
	stateBatcher                                   // the task is a batcher
	statePrepared                                  // a callBatchTask has made the first calls of the next run
	oneReference                                   // the remaining bits count the references to the descriptor
)

func directionBits(dir poller.Ready, shift int) watchState {
	return watchState(dir&directionMask) << shift
}

func (s watchState) has(flags watchState) bool { return s&flags != 0 }

// requestRun requests a run. If enqueue, the caller must queue the watch.
func (s watchState) requestRun() (next watchState, enqueue bool) {
	if !s.has(stateOpen) {
		return s, false
	}
	return s | stateScheduled | stateRerun, !s.has(stateScheduled)
}

// recordEvent records ready, both for the task and for Wait.
func (s watchState) recordEvent(ready poller.Ready) (next watchState, enqueue bool) {
	s |= directionBits(ready, edgeShift)
	if ready&poller.Hangup != 0 {
		s |= stateHungUp
	}
	if ready&poller.Urgent != 0 {
		s |= stateUrgent
	}
	if !s.has(directionBits(ready, interestShift)) {
		return s, false
	}
	return (s | watchState(ready)&pendingBits).requestRun()
}

// setInterest replaces the directions that run the task. An unconsumed edge in a direction that
// dirs adds to the interest is reported now.
func (s watchState) setInterest(dirs poller.Ready) (next watchState, enqueue bool) {
	missed := poller.Ready(s>>edgeShift&^(s>>interestShift)) & dirs & directionMask
	return (s&^directionBits(directionMask, interestShift) | directionBits(dirs, interestShift)).recordEvent(missed)
}

// startBatch consumes the conditions to pass to PrepareCalls. The run is still to come.
func (s watchState) startBatch() (next watchState, ready poller.Ready) {
	return s&^pendingBits | statePrepared, poller.Ready(s & pendingBits)
}

// startRun begins a run, and consumes the conditions to pass to the task.
func (s watchState) startRun() (next watchState, ready poller.Ready) {
	return s &^ (pendingBits | stateRerun | stateSystemRun | statePrepared), poller.Ready(s & pendingBits)
}

// A watchOutcome is what the worker does after a run.
type watchOutcome uint8

const (
	outcomeIdle          watchOutcome = iota // nothing
	outcomeRequeue                           // queue the watch again
	outcomeRequeueSystem                     // queue it as a system task
	outcomeClosed                            // call HandleClose
)

// finishRun ends a run.
func (s watchState) finishRun() (watchState, watchOutcome) {
	switch {
	case s.has(stateClosed):
		return s, outcomeClosed
	case s.has(stateSystemRun) && s.has(stateOpen):
		return s, outcomeRequeueSystem
	case s.has(stateRerun) && s.has(stateOpen):
		return s, outcomeRequeue
	default:
		return s &^ stateScheduled, outcomeIdle
	}
}

// acquire takes a reference, if the descriptor is open.
func (s watchState) acquire() (next watchState, ok bool) {
	if !s.has(stateOpen) {
		return s, false
	}
	return s + oneReference, true
}

// release drops a reference. If last, the caller must close the descriptor and apply markClosed.
func (s watchState) release() (next watchState, last bool) {
	s -= oneReference
	return s, s < oneReference && !s.has(stateOpen)
}

// close clears stateOpen. The caller holds a reference, so a release always follows.
func (s watchState) close() (next watchState, first bool) {
	return s &^ stateOpen, s.has(stateOpen)
}

// markClosed records close(2). If enqueue, the caller must queue the watch.
func (s watchState) markClosed() (next watchState, enqueue bool) {
	return s | stateClosed | stateScheduled, !s.has(stateScheduled)
}

// consumeEdge clears the edge bit of direction dir, and reports whether it was set.
func (s watchState) consumeEdge(dir poller.Ready) (next watchState, ok bool) {
	return s &^ directionBits(dir, edgeShift), s.has(directionBits(dir, edgeShift))
}

// A stateWord is an atomic watchState.
type stateWord struct{ atomic.Uint64 }

func (w *stateWord) load() watchState   { return watchState(w.Load()) }
func (w *stateWord) set(f watchState)   { w.Or(uint64(f)) }
func (w *stateWord) clear(f watchState) { w.And(^uint64(f)) }

// applyTransition applies transition atomically, and returns its result.
func applyTransition[T bool | poller.Ready | watchOutcome](w *stateWord, transition func(watchState) (watchState, T)) T {
	for {
		old := w.Load()
		next, result := transition(watchState(old))
		if w.CompareAndSwap(old, uint64(next)) {
			return result
		}
	}
}
