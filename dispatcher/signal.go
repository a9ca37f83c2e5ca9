package dispatcher

import (
	"os"
	"os/signal"
	"sync"
)

// maxQueuedSignals is the number of signals that may wait for the callback. Further signals are
// dropped, just as the kernel coalesces pending signals.
const maxQueuedSignals = 16

// OnSignal runs f on a worker for each of the given signals that the process
// receives, one call at a time, until stop is called or d is shut down. The signals
// then have their former effect again; a Shutdown that is blocked may discard one
// first. With no signals given, it does nothing.
func (d *Dispatcher) OnSignal(f func(os.Signal), signals ...os.Signal) (stop func()) {
	if len(signals) == 0 { // os/signal would relay all signals, including the runtime's own
		return func() {}
	}
	received, stopped := make(chan os.Signal, maxQueuedSignals), make(chan struct{})
	signal.Notify(received, signals...)
	stopOnce := sync.OnceFunc(func() {
		signal.Stop(received)
		close(stopped)
	})
	go func() {
		defer stopOnce()
		for {
			select {
			case s := <-received:
				if !d.first.runSignalCallback(f, s, stopped) {
					return
				}
			case <-stopped:
				return
			case <-d.first.pollerClosed:
				return
			}
		}
	}()
	return stopOnce
}

// runSignalCallback runs f on a worker and waits for it. It returns false if l is stopping. It
// ignores maxPosted, since a signal matters most when the process is overloaded.
func (l *loop) runSignalCallback(f func(os.Signal), s os.Signal, stopped <-chan struct{}) bool {
	returned := make(chan struct{})
	l.mu.Lock()
	if l.phase != phaseServing {
		l.mu.Unlock()
		return false
	}
	l.postedCount++
	l.enqueueUserTask(postedFunc(func() {
		defer close(returned)
		select {
		case <-stopped:
		default:
			f(s)
		}
	}))
	l.unlockAndWake()
	select {
	case <-returned:
		return true
	case <-l.pollerClosed:
		return false
	}
}
