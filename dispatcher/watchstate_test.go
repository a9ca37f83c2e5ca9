//go:build !race

package dispatcher

import (
	"strings"
	"testing"

	"github.com/baton/baton/poller"
)

// watchOps are the state word's transitions. A test replaces one to inject a bug.
type watchOps struct {
	recordEvent func(watchState, poller.Ready) (watchState, bool)
	finishRun   func(watchState) (watchState, watchOutcome)
	release     func(watchState) (watchState, bool)
	markClosed  func(watchState) (watchState, bool)
}

func newWatchOps() watchOps {
	return watchOps{watchState.recordEvent, watchState.finishRun, watchState.release, watchState.markClosed}
}

// A callerState is a goroutine's position in its call.
type callerState uint8

const (
	atAcquire callerState = iota
	atWork                // closing, or for the reader, looking for an edge
	atPark
	atRelease
	atCloseFD
	atMarkClosed
	atReturn
)

// A watchModel is one watch with a leader, workers, a blocked reader and two goroutines that close
// it.
type watchModel struct {
	state               watchState
	events, runRequests int
	systemRuns          int  // that the task may still request
	runPending          bool // an event or a run request has not been followed by a run
	queued              int
	running             int

	callers        [3]callerState // the first reads, and the others close
	unsentWakeups  int            // wake-ups that are about to be sent to the reader
	wakeupBuffered bool           // one is buffered in its channel
	edgePending    bool           // the reader has not consumed the last event

	fdClosed, finalized int
}

func (w *watchModel) enqueueIf(next watchState, enqueue bool) {
	w.state = next
	if enqueue {
		w.queued++
	}
}

func (m watchOps) transitions(w watchModel, yield func(string, watchModel)) {
	addTransition := func(enabled bool, name string, apply func(n *watchModel)) {
		if enabled {
			n := w
			apply(&n)
			yield(name, n)
		}
	}
	// The leader finds a watch only until its slot is cleared, before close(2).
	addTransition(w.events > 0 && w.fdClosed == 0, "event", func(n *watchModel) {
		n.events--
		n.enqueueIf(m.recordEvent(n.state, poller.Readable))
		n.runPending, n.edgePending = true, true
		n.unsentWakeups++
	})
	addTransition(w.unsentWakeups > 0, "deliver a wake-up", func(n *watchModel) { n.unsentWakeups--; n.wakeupBuffered = true })
	addTransition(w.runRequests > 0, "request a run", func(n *watchModel) { n.runRequests--; n.enqueueIf(n.state.requestRun()); n.runPending = true })
	addTransition(w.queued > 0, "start", func(n *watchModel) { n.queued--; n.running++; n.state, _ = n.state.startRun(); n.runPending = false })
	addTransition(w.running > 0 && w.systemRuns > 0, "request a system run", func(n *watchModel) {
		n.systemRuns--
		n.state, n.runPending = n.state|stateRerun|stateSystemRun, true
	})
	addTransition(w.running > 0, "finishRun", func(n *watchModel) {
		n.running--
		var outcome watchOutcome
		n.state, outcome = m.finishRun(n.state)
		switch outcome {
		case outcomeIdle:
		case outcomeRequeue, outcomeRequeueSystem:
			n.queued++
		case outcomeClosed:
			n.finalized++
			n.state = 0
		}
	})
	for i, position := range w.callers {
		addTransition(position != atReturn && (position != atPark || w.wakeupBuffered), "caller", func(n *watchModel) { n.callers[i] = m.advanceCaller(n, position, i == 0) })
		addTransition(position == atAcquire && i > 0, "caller does not close", func(n *watchModel) { n.callers[i] = atReturn })
	}
}

func (m watchOps) advanceCaller(w *watchModel, position callerState, reader bool) callerState {
	var ok bool
	selectState := func(yes, no callerState) callerState { return map[bool]callerState{true: yes, false: no}[ok] }
	switch {
	case position == atAcquire:
		w.state, ok = w.state.acquire()
		return selectState(atWork, atReturn)
	case position == atWork && reader:
		w.state, ok = w.state.consumeEdge(poller.Readable)
		w.edgePending = w.edgePending && !ok
		ok = ok || !w.state.has(stateOpen)
		return selectState(atRelease, atPark)
	case position == atWork:
		w.state, ok = w.state.close()
		if ok {
			w.unsentWakeups++
		}
		return atRelease
	case position == atPark:
		w.wakeupBuffered = false
		return atWork
	case position == atRelease:
		w.state, ok = m.release(w.state)
		return selectState(atCloseFD, atReturn)
	case position == atCloseFD:
		w.fdClosed++
		return atMarkClosed
	default:
		w.enqueueIf(m.markClosed(w.state))
		return atReturn
	}
}

func (m watchOps) newModel(events int) model[watchModel] {
	return model[watchModel]{
		start:       watchModel{state: stateOpen | directionBits(poller.Readable, interestShift), events: events, runRequests: 2, systemRuns: 1},
		transitions: m.transitions,
		checkInvariants: func(w watchModel) string {
			for _, position := range w.callers {
				if w.fdClosed > 0 && atWork <= position && position <= atRelease {
					return "closed while referenced"
				}
			}
			switch {
			case w.queued+w.running > 1:
				return "concurrent runs"
			case w.fdClosed > 1 || w.finalized > 1:
				return "closed twice"
			case w.finalized > 0 && (w.fdClosed == 0 || w.queued+w.running > 0):
				return "HandleClose is not last"
			}
			return ""
		},
		checkFinalState: func(w watchModel) string {
			open := w.state.has(stateOpen)
			switch {
			case open && w.runPending:
				return "lost run"
			case w.callers[0] == atPark && (w.edgePending || !open):
				return "lost reader wake-up"
			case !open && w.finalized == 0:
				return "HandleClose is lost"
			}
			return ""
		},
	}
}

func TestWatchStateModelHoldsInvariants(t *testing.T) {
	for _, events := range []int{0, 1, 3} {
		states, violation := newWatchOps().newModel(events).explore()
		if violation != "" {
			t.Errorf("%d events: %s", events, violation)
		}
		t.Logf("%d events: %d states", events, states)
	}
}

func TestWatchStateModelDetectsMutations(t *testing.T) {
	for expected, mutate := range map[string]func(*watchOps){
		"lost run": func(m *watchOps) {
			m.finishRun = func(s watchState) (watchState, watchOutcome) { return (s &^ stateRerun).finishRun() }
		},
		"concurrent runs": func(m *watchOps) {
			m.markClosed = func(s watchState) (watchState, bool) { return (s &^ stateScheduled).markClosed() }
		},
		"closed while referenced": func(m *watchOps) {
			m.release = func(s watchState) (watchState, bool) { return s - oneReference, !s.has(stateOpen) }
		},
		"lost reader wake-up": func(m *watchOps) {
			m.recordEvent = func(s watchState, _ poller.Ready) (watchState, bool) { return s.requestRun() }
		},
	} {
		ops := newWatchOps()
		mutate(&ops)
		if _, violation := ops.newModel(2).explore(); !strings.HasPrefix(violation, expected) {
			t.Errorf("the model reported %q; expected %q", violation, expected)
		}
	}
}
