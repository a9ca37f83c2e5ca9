package net

import (
	"runtime"
	"sync/atomic"

	"golang.org/x/sys/cpu"
)

// procsPerAcceptor is the number of Ps that one accepting task can keep busy. Accepting is up to a
// third of a small request.
const procsPerAcceptor = 2

// An acceptHelper accepts concurrently with a listener's task, while the backlog is long. Each loop has at least one,
// except that the listener's task replaces the helper whose index is its loop's.
//
// Only one loop polls the listener, because every poller that watched it would wake for each connection. The
// listener's task handles each event whatever the helpers do, so a helper may stop at any time.
type acceptHelper struct {
	loopIndex int
	task      func()      // bound once
	isPosted  atomic.Bool // task is queued or running
	lastIndex int         // of the helper that this one last tried to start; only its task accesses it
	_         cpu.CacheLinePad
}

func (l *listener) initHelpers(loopCount int) {
	l.helpers = make([]acceptHelper, max(loopCount, runtime.GOMAXPROCS(0)/procsPerAcceptor))
	for index := range l.helpers {
		helper := &l.helpers[index]
		helper.loopIndex, helper.lastIndex, helper.task = index%loopCount, index, func() { l.runHelper(helper) }
	}
}

// startNextHelper is called by the task of caller after a full batch. It tries each helper in turn, one for each call.
func (l *listener) startNextHelper(caller *acceptHelper) {
	caller.lastIndex = (caller.lastIndex + 1) % len(l.helpers)
	next := &l.helpers[caller.lastIndex]
	if caller.lastIndex != l.watch.LoopIndex() && !next.isPosted.Load() && !next.isPosted.Swap(true) {
		l.watch.PostToLoop(next.loopIndex, next.task)
	}
}

// runHelper accepts one batch. If that was full, it runs again after the batch's tasks.
func (l *listener) runHelper(helper *acceptHelper) {
	if _, ok := l.watch.Acquire(); !ok {
		return
	}
	defer l.watch.Release()
	if !l.acceptBatch(helper.loopIndex) {
		helper.isPosted.Store(false)
		return
	}
	l.startNextHelper(helper)
	l.watch.PostToLoop(helper.loopIndex, helper.task)
}
