// Package messaging contains the implementations of the zmtp and exchange suites. All endpoints of an
// implementation, and its broker, run in one process and communicate over loopback TCP.
package messaging

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const roundTimeout = 20 * time.Second

// A Workload is the work of one round: Count messages of Size bytes.
type Workload struct {
	Size, Count int
	// Receivers is the number of receivers of each message or, for calls, the number of concurrent callers.
	Receivers int
}

// windowSize is the number of messages sent at a time. At most two windows are in flight, so no queue
// overflows.
func (w Workload) windowSize() int { return max(min(w.Count/4, 10_000, 4<<20/w.Size), 1) }

// roundedCount is Count rounded down to a multiple of windowSize.
func (w Workload) roundedCount() int { return w.Count / w.windowSize() * w.windowSize() }

// A MeasureFunc sets up an implementation, runs the workload once as a warm-up, and returns the seconds per
// message of a second run.
type MeasureFunc func(context.Context, Workload) (float64, error)

// A fixture holds the cleanup functions of one measurement. Its first error cancels ctx.
type fixture struct {
	ctx      context.Context
	fail     context.CancelCauseFunc
	cleanups []func()
}

func (fx *fixture) addCleanup(fn func())      { fx.cleanups = append(fx.cleanups, fn) }
func (fx *fixture) addCloser(fn func() error) { fx.addCleanup(func() { _ = fn() }) }

// check records err, if not nil, and reports whether the fixture has had no error.
func (fx *fixture) check(err error) bool {
	if err != nil {
		fx.fail(err)
	}
	return fx.ctx.Err() == nil
}

func timeSecondPass(ctx context.Context, setUp func(*fixture) (runPass func() int)) (float64, error) {
	ctx, cancel := context.WithTimeout(ctx, roundTimeout)
	defer cancel()
	fx := new(fixture)
	fx.ctx, fx.fail = context.WithCancelCause(ctx)
	defer func() {
		fx.fail(nil)
		for _, fn := range slices.Backward(fx.cleanups) {
			fn()
		}
	}()
	runPass := setUp(fx)
	if fx.check(nil) {
		runPass()
	}
	if !fx.check(nil) {
		return 0, context.Cause(fx.ctx)
	}
	start := time.Now()
	n := runPass()
	return time.Since(start).Seconds() / float64(n), context.Cause(fx.ctx)
}

// A pubSubFactory opens a sender, and a receiver for each function in receivers.
type pubSubFactory func(fx *fixture, receivers []func([]byte)) (send func([]byte) error)

func (fn pubSubFactory) measure(ctx context.Context, w Workload) (float64, error) {
	return timeSecondPass(ctx, func(fx *fixture) func() int {
		var probedCount atomic.Int64
		window, receivers := w.windowSize(), make([]func([]byte), w.Receivers)
		// A receiver signals each complete window on the channel for its parity. No receiver is more than
		// two windows ahead of another.
		windowDone := [2]chan struct{}{make(chan struct{}, w.Receivers), make(chan struct{}, w.Receivers)}
		for i := range receivers {
			receivedCount, markProbed := 0, sync.OnceFunc(func() { probedCount.Add(1) })
			receivers[i] = func(m []byte) {
				if len(m) != w.Size {
					markProbed()
					return
				}
				receivedCount++
				if receivedCount%window == 0 {
					windowDone[(receivedCount/window-1)%2] <- struct{}{}
				}
			}
		}
		send, body, windowCount := fn(fx, receivers), make([]byte, w.Size), 0
		// Send one-byte probes until every receiver is connected and subscribed.
		for fx.check(nil) && int(probedCount.Load()) < w.Receivers && fx.check(send(body[:1])) {
			time.Sleep(2 * time.Millisecond)
		}
		waitForWindow := func(index int) {
			for range w.Receivers {
				select {
				case <-windowDone[index%2]:
				case <-fx.ctx.Done():
				}
			}
		}
		return func() int {
			for sent := 0; sent < w.roundedCount() && fx.check(nil); sent += window {
				for range window {
					if err := send(body); err != nil {
						fx.fail(err)
					}
				}
				windowCount++
				if sent > 0 {
					waitForWindow(windowCount - 2)
				}
			}
			waitForWindow(windowCount - 1)
			return w.roundedCount() * w.Receivers
		}
	})
}

// An rpcFactory opens an echo server and a client, and returns the client's call function.
type rpcFactory func(*fixture) (call func([]byte) ([]byte, error))

func (s rpcFactory) measure(ctx context.Context, w Workload) (float64, error) {
	return timeSecondPass(ctx, func(fx *fixture) func() int {
		call, body, callsPerCaller := s(fx), make([]byte, w.Size), max(w.Count/w.Receivers, 1)
		return func() int {
			var callers sync.WaitGroup
			for range w.Receivers {
				callers.Go(func() {
					for range callsPerCaller {
						if reply, err := call(body); err != nil || len(reply) != w.Size {
							fx.fail(errors.Join(err, fmt.Errorf("the reply has %d bytes, expected %d", len(reply), w.Size)))
							return
						}
					}
				})
			}
			callers.Wait()
			return callsPerCaller * w.Receivers
		}
	})
}
