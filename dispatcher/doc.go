// Package dispatcher runs I/O tasks, posted functions and timers on loops. A loop is a
// leader/followers set of goroutines that share one poller, and there is one for every four Ps.
//
// One worker, the leader, waits on the poller. When events arrive it queues their
// tasks, promotes a follower, and runs the first task itself. User code may therefore
// block: the promoted worker takes the rest of the queue and then the poller. The
// set grows while workers block, and shrinks when they are idle.
//
// There are two kinds of task. A user task runs user code, and counts against
// Options.MaxWorkers, the worker limit. A system task is the library's own work, such
// as sending a response, and does not.
//
// Every method is safe for concurrent use unless its documentation says otherwise. A
// panic or runtime.Goexit in user code is contained, and affects no other task.
//
// Each task starts with no profiler labels. Tasks share goroutines, so one that calls
// runtime.LockOSThread must call runtime.UnlockOSThread before it returns, as a
// handler must on a kept-alive connection of net/http.
package dispatcher

// The files, in reading order:
//
//	scheduler.go   the state machine that chooses each worker's next action
//	worker.go      the goroutine that carries out those actions, and the stack of followers
//	leader.go      one poll, and the delivery of its events
//	loop.go        the state that one set of workers shares, and its lock
//	placement.go   which loop gets a descriptor or a timer
//	workerlimit.go the worker limit of several loops
//	resume.go      how busy loops keep idle ones from starving
//	queue.go       the run queue
//	timerheap.go   the timer heap; timer.go is the public Timer
//	watchstate.go  the state word of a descriptor
//	watch.go       a descriptor and its task; socket.go and wait.go extend it for package net
//	batch.go       the system calls that consecutive sockets make together
//	offload.go     the pool for calls that block a thread
//
// Lock order: loop.mu, then Watch.mu. blockingPool.mu is never held with either. Only Stats holds the
// locks of two loops.
