package servers

import (
	"encoding/binary"
	"math/rand/v2"
	"net"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/baton/baton/bench/internal/child"
	"github.com/baton/baton/dispatcher"
)

// meanFiringInterval is the mean time between two expirations, independent of the number of timers.
const meanFiringInterval = 2 * time.Microsecond

// newBatonTimers resets each of activeCount timers to a random delay when it fires, and also holds
// pendingCount timers that never fire. It sends the number of expirations to each connection on addr.
func newBatonTimers(activeCount, pendingCount int) child.ServeFunc {
	return func(network, addr string) error {
		d, err := dispatcher.New(nil)
		if err != nil {
			return err
		}
		for range pendingCount {
			d.AfterFunc(time.Hour+rand.N(time.Hour), func() {})
		}
		return runTimers(network, addr, activeCount, d.AfterFunc)
	}
}

// newRuntimeTimers is the equivalent of newBatonTimers on time.AfterFunc.
func newRuntimeTimers(activeCount int) child.ServeFunc {
	return func(network, addr string) error { return runTimers(network, addr, activeCount, time.AfterFunc) }
}

func runTimers[Timer interface{ Reset(time.Duration) bool }](network, addr string, activeCount int, afterFunc func(time.Duration, func()) Timer) error {
	var count atomic.Uint64
	meanDelay := time.Duration(activeCount) * meanFiringInterval
	timers := make([]Timer, activeCount)
	for i := range timers {
		var t Timer
		t = afterFunc(time.Hour, func() {
			count.Add(1)
			t.Reset(rand.N(2 * meanDelay))
		})
		timers[i] = t
	}
	// Delay the first expiration until all timers are set and the listener is open. Otherwise the callbacks
	// could starve the setup on a slow machine.
	runtime.GC()
	start := time.Now().Add(meanDelay)
	for _, t := range timers {
		t.Reset(time.Until(start) + rand.N(2*meanDelay))
	}
	return serveCounter(network, addr, &count)
}

func serveCounter(network, addr string, count *atomic.Uint64) error {
	return runAcceptLoop(network, addr, func(conn net.Conn) { _ = binary.Write(conn, binary.BigEndian, count.Load()) })
}
