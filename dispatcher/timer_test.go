package dispatcher_test

import (
	"math"
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/testbed"
)

func TestAfterFuncFiresShortTimerSetAfterLongTimer(t *testing.T) {
	runForEachConfig(t, func(t *testing.T, loops int) {
		d := startDispatcher(t, dispatcher.Options{Loops: loops})
		d.AfterFunc(time.Hour, func() { t.Error("the long timer fired") })
		d.AfterFunc(math.MaxInt64, func() { t.Error("the endless timer fired") })
		fired := make(chan struct{})
		for range 50 {
			d.AfterFunc(time.Millisecond, func() { fired <- struct{}{} })
			testbed.Receive(t, fired, "the short timer")
		}
	})
}

func TestAfterFuncFiresOnceAndNeverEarly(t *testing.T) {
	d := startDispatcher(t, dispatcher.Options{})
	random := rand.New(rand.NewPCG(1, 2))
	early := make(chan time.Duration, 2000)
	var timers []*dispatcher.Timer
	for range 1000 {
		delay := time.Duration(random.IntN(30_000)) * time.Microsecond
		deadline := time.Now().Add(delay)
		timers = append(timers, d.AfterFunc(delay, func() { early <- time.Until(deadline) }))
	}
	expected := len(timers)
	for _, timer := range timers {
		if random.IntN(3) == 0 && timer.Stop() {
			expected--
		}
	}
	for range expected {
		if remaining := testbed.Receive(t, early, "a timer"); remaining > 0 {
			t.Fatalf("a timer fired %v early", remaining)
		}
	}
	testbed.RequireNoError(t, d.Shutdown(t.Context()))
	if len(early) > 0 {
		t.Fatalf("%d timers fired twice, or after Stop returned true", len(early))
	}
}

func TestTimerStopCancelsQueuedRun(t *testing.T) {
	d := startDispatcher(t, dispatcher.Options{MaxWorkers: 1})
	unblock := blockWorkers(t, d, 1)
	var runs atomic.Int32
	timer := d.AfterFunc(0, func() { runs.Add(1) })
	testbed.WaitUntil(t, "the timer is queued", func() bool { return d.Stats().Queued == 1 })
	if !timer.Stop() || timer.Stop() {
		t.Fatal("Stop must be true once")
	}
	unblock.Open()
	postAndWait(t, d)
	if runs.Load() != 0 || timer.Reset(0) {
		t.Fatal("the stopped timer ran, or was still pending")
	}
	testbed.WaitUntil(t, "the reset timer runs", func() bool { return runs.Load() == 1 })
}

func TestEveryNeverOverlapsOrFiresEarly(t *testing.T) {
	testbed.RunForEachGOMAXPROCS(t, func(t *testing.T) {
		d := startDispatcher(t, dispatcher.Options{})
		const period = time.Millisecond
		start, runs, done := time.Now(), 0, make(chan struct{})
		var isRunning atomic.Bool
		timer := d.Every(period, func() {
			runs++
			if isRunning.Swap(true) || time.Since(start) < time.Duration(runs)*period {
				t.Errorf("run %d overlaps or is early", runs)
			}
			if runs%5 == 0 {
				time.Sleep(3 * period) // a run that is longer than period
			}
			if runs == 20 {
				close(done)
			}
			isRunning.Store(false)
		})
		testbed.Receive(t, done, "20 ticks")
		if !timer.Stop() || d.Stats().Timers != 0 {
			t.Fatal("Stop did not end the ticks")
		}
	})
}

func TestZeroDelayTimerLoopDoesNotStarveWatches(t *testing.T) {
	runForEachLoopCount(t, func(t *testing.T, loops int) {
		defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
		d := startDispatcher(t, dispatcher.Options{Loops: loops})
		var rearm func()
		rearm = func() { d.AfterFunc(0, rearm) }
		rearm()
		echo := watchNewSocket(t, d, (*socketTask).echo)
		for range 20 {
			testbed.Send(t, echo.peer, "ping")
			testbed.Expect(t, echo.peer, "ping")
		}
	})
}
