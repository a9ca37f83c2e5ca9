package dispatcher

import "math/rand/v2"

// StartLoops starts every loop, and returns their number. Otherwise each but the first starts with its first
// descriptor, so that a client with few connections has few pollers. Only a transport needs it: see
// Socket.RegisterOnLoop.
func (d *Dispatcher) StartLoops() (loopCount int, err error) {
	for _, l := range d.loops {
		if err := l.start(); err != nil {
			return 0, err
		}
	}
	return len(d.loops), nil
}

// nextLoop returns the loop for a new descriptor, round-robin.
func (d *Dispatcher) nextLoop() *loop {
	if len(d.loops) == 1 {
		return d.first
	}
	l := d.loops[(d.loopCounter.Add(1)-1)%uint32(len(d.loops))]
	if l.start() != nil { // descriptors are exhausted, or d is closed
		return d.first
	}
	return l
}

// selectTimerLoop returns the loop for a new Timer. The caller's is unknown, and a random one needs no shared
// counter. With one worker the order of timers is observable, so they stay in one heap.
func (d *Dispatcher) selectTimerLoop() *loop {
	if len(d.loops) == 1 || d.maxWorkers == 1 {
		return d.first
	}
	if l := d.loops[rand.IntN(len(d.loops))]; l.isStarted.Load() {
		return l
	}
	return d.first
}
