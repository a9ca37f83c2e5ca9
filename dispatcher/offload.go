package dispatcher

import (
	"errors"
	"io"
	"runtime/debug"
	"sync"
)

// ErrPanicked is the error passed to a completion if its work panicked or called runtime.Goexit.
var ErrPanicked = errors.New("dispatcher: the offloaded work panicked")

// Offload runs work on a bounded pool of goroutines that is separate from the workers, and then
// calls done with its result on a worker. Use it for calls that block a thread, such as disk I/O or
// calls into C. Work starts in the order in which it was submitted.
//
// Unless Offload returns an error, each function runs exactly once. done may be nil.
func (d *Dispatcher) Offload(work func() error, done func(error)) error {
	l := d.first
	l.mu.Lock()
	err := ErrClosed
	if l.phase == phaseServing {
		err = l.reservePostSlot()
	}
	if err == nil {
		l.pendingOffloads++
	}
	l.mu.Unlock()
	if err == nil {
		d.blocking.submit(&offloadTask{loop: l, work: work, done: done})
	}
	return err
}

// ReadAt is Offload for f.ReadAt. Do not access p until done is called.
func (d *Dispatcher) ReadAt(f io.ReaderAt, p []byte, offset int64, done func(n int, err error)) error {
	return d.offloadIO(f.ReadAt, p, offset, done)
}

// WriteAt is Offload for f.WriteAt. Do not modify p until done is called.
func (d *Dispatcher) WriteAt(f io.WriterAt, p []byte, offset int64, done func(n int, err error)) error {
	return d.offloadIO(f.WriteAt, p, offset, done)
}

// Sync is Offload for f.Sync. It covers the writes whose completions have been called.
func (d *Dispatcher) Sync(f interface{ Sync() error }, done func(error)) error {
	return d.Offload(f.Sync, done)
}

func (d *Dispatcher) offloadIO(call func([]byte, int64) (int, error), p []byte, offset int64, done func(int, error)) error {
	if done == nil {
		done = func(int, error) {}
	}
	var n int
	return d.Offload(func() (err error) {
		n, err = call(p, offset)
		return err
	}, func(err error) { done(n, err) })
}

// An offloadTask is first a call for the blocking pool, and then the user task that completes it.
type offloadTask struct {
	loop *loop
	work func() error
	done func(error)
	err  error
}

// runWork calls work, and queues the completion even if work panics or calls runtime.Goexit.
func (o *offloadTask) runWork() {
	l := o.loop
	defer func() {
		if cause := recover(); cause != nil {
			l.logger.Error("dispatcher: offloaded work panicked", "panic", cause, "stack", string(debug.Stack()))
		}
		l.mu.Lock()
		l.pendingOffloads--
		l.enqueueUserTask(o)
		l.unlockAndWake()
	}()
	o.err = ErrPanicked // remains unless work returns
	o.err = o.work()
}

func (o *offloadTask) beforeRun(l *loop) bool {
	l.postedCount--
	return o.done != nil
}

func (o *offloadTask) run(*worker)      { o.done(o.err) }
func (o *offloadTask) afterRun(*worker) {}

// A blockingPool has one goroutine for each running call, up to maxRunning, and none when idle.
type blockingPool struct {
	maxRunning int

	mu      sync.Mutex // guards running and queue
	running int
	queue   runQueue
}

func (p *blockingPool) submit(o *offloadTask) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.running == p.maxRunning {
		p.queue.push(o)
		return
	}
	p.running++
	go p.runWork(o)
}

func (p *blockingPool) runWork(o *offloadTask) {
	// The next call gets a new goroutine, because this one may be exiting through runtime.Goexit.
	defer func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		if p.queue.size == 0 {
			p.running--
		} else {
			go p.runWork(p.queue.pop().(*offloadTask))
		}
	}()
	clearProfilerLabels()
	o.runWork()
}
