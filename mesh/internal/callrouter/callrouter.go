// Package callrouter forwards calls to workers. mesh.Broker and the topics of an exchange both
// use it, and each supplies its own wire format as a Transport.
package callrouter

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/baton/baton/internal/buffer"
	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/mesh/internal/balance"
	"github.com/baton/baton/mesh/zmtp"
)

// A Call is a request as it was received from a caller of type C.
type Call[C any] struct {
	Caller         C
	Frames         zmtp.Message // valid until the function that receives the Call returns
	ExcludedWorker *zmtp.Peer   // a worker that must not receive the call, or nil
}

// A Transport sends a broker's frames. Its methods must not block or call the Router.
type Transport[C any] interface {
	// SendRequest forwards call to worker.
	SendRequest(worker *zmtp.Peer, id balance.CallID, call Call[C], timeout time.Duration) error
	// SendCancel tells worker that the caller no longer waits for the reply.
	SendCancel(worker *zmtp.Peer, id balance.CallID)
	// SendError tells the caller why call failed. With balance.ErrAbsent and ErrBusy, no worker has run it.
	SendError(call Call[C], cause error)
}

// A Router tracks calls from Dispatch to their reply. It is safe for concurrent use.
type Router[C any] struct {
	transport Transport[C]
	calls     balance.Table[pendingCall[C]]
	// requeueMu is held while calls move to another worker. Without it, CancelMatching could miss
	// a call that is out of the table, or cancel one before it has been sent.
	requeueMu sync.Mutex
}

// New returns a router on which a call waits up to queueTimeout for a worker.
// sharedSequence is balance.Table.SharedSequence, and may be nil.
func New[C any](transport Transport[C], queueTimeout time.Duration, sharedSequence *atomic.Uint64) *Router[C] {
	r := &Router[C]{transport: transport}
	r.calls.QueueTimeout, r.calls.SharedSequence = queueTimeout, sharedSequence
	r.calls.OnExpire = func(entry balance.Entry[pendingCall[C]]) { r.failCall(entry, balance.ErrTimeout) }
	return r
}

// A pendingCall keeps a copy of its frames, in case it is requeued. The goroutine that removes
// the call from the table owns the copy, and must release it.
type pendingCall[C any] struct {
	caller         C
	excludedWorker *zmtp.Peer
	deadline       clock.Instant // the entry's Deadline may be earlier while the call waits for a worker
	*pooledMessage
}

func (p pendingCall[C]) toCall() Call[C] { return Call[C]{p.caller, p.frames, p.excludedWorker} }

type pooledMessage struct {
	frames  zmtp.Message // slices of storage
	storage *buffer.Buffer
}

var messagePool = sync.Pool{New: func() any { return new(pooledMessage) }}

func copyMessage(frames zmtp.Message) *pooledMessage {
	totalBytes := 0
	for _, frame := range frames {
		totalBytes += len(frame)
	}
	m := messagePool.Get().(*pooledMessage)
	m.storage = m.storage.Grow(totalBytes)
	for _, frame := range frames {
		m.storage.B = append(m.storage.B, frame...)
		m.frames = append(m.frames, m.storage.B[len(m.storage.B)-len(frame):])
	}
	return m
}

func (m *pooledMessage) release() {
	clear(m.frames)
	m.frames, m.storage = m.frames[:0], m.storage.ResetOrRelease()
	messagePool.Put(m)
}

// Dispatch assigns call to a worker. The call ends in exactly one of Complete, CancelMatching and Transport.SendError.
func (r *Router[C]) Dispatch(call Call[C], timeout time.Duration) {
	r.dispatchCall(call, clock.Now().Add(timeout), timeout)
}

func (r *Router[C]) dispatchCall(call Call[C], deadline clock.Instant, timeout time.Duration) {
	pending := pendingCall[C]{call.Caller, call.ExcludedWorker, deadline, copyMessage(call.Frames)}
	for {
		entry := balance.Entry[pendingCall[C]]{Call: pending, Deadline: deadline, SizeBytes: cap(pending.storage.B)}
		id, worker, err := r.calls.Assign(entry, call.ExcludedWorker)
		if worker != nil {
			// Another goroutine may already own the copy, so this sends the original frames.
			err = r.transport.SendRequest(worker, id, call, timeout)
			if err != nil {
				if _, removed := r.calls.Cancel(id, worker); !removed {
					return
				}
			}
		}
		switch err {
		case nil:
			return
		case zmtp.ErrNoPeer:
			r.calls.DrainPeer(worker)
			continue
		case zmtp.ErrFull:
			err = balance.ErrBusy
		case zmtp.ErrClosed:
			err = balance.ErrAbsent
		}
		r.transport.SendError(call, err)
		pending.release()
		return
	}
}

// redispatchCalls dispatches entries again, with their original deadlines. The caller must hold r.requeueMu.
func (r *Router[C]) redispatchCalls(entries ...balance.Entry[pendingCall[C]]) {
	for _, entry := range entries {
		pending := entry.Call
		r.dispatchCall(pending.toCall(), pending.deadline, pending.deadline.Sub(clock.Now()))
		pending.release()
	}
}

// failCall reports cause to the caller, or balance.ErrAbsent if the call was never assigned.
func (r *Router[C]) failCall(entry balance.Entry[pendingCall[C]], cause error) {
	if entry.Peer == nil {
		cause = balance.ErrAbsent
	}
	r.transport.SendError(entry.Call.toCall(), cause)
	entry.Call.release()
}

// Complete removes the call with id and passes it to sendReply. It reports false unless worker has that call in flight.
func (r *Router[C]) Complete(worker *zmtp.Peer, id balance.CallID, sendReply func(Call[C])) bool {
	entry, found := r.calls.Complete(id, worker)
	if found {
		sendReply(entry.Call.toCall())
		entry.Call.release()
	}
	return found
}

// Requeue moves a call that worker has not started to another worker, and assigns worker no more calls.
// It reports false unless worker has that call in flight.
func (r *Router[C]) Requeue(worker *zmtp.Peer, id balance.CallID) bool {
	r.requeueMu.Lock()
	defer r.requeueMu.Unlock()
	entry, found := r.calls.Complete(id, worker)
	if found {
		r.calls.DrainPeer(worker)
		r.redispatchCalls(entry)
	}
	return found
}

// RequeueAll removes worker, and moves all of its in-flight calls to other workers.
func (r *Router[C]) RequeueAll(worker *zmtp.Peer) {
	r.requeueMu.Lock()
	defer r.requeueMu.Unlock()
	r.redispatchCalls(r.calls.RemovePeer(worker)...)
}

// AddWorker makes worker eligible for calls, and dispatches those that were waiting for one.
func (r *Router[C]) AddWorker(worker *zmtp.Peer) {
	r.requeueMu.Lock()
	defer r.requeueMu.Unlock()
	r.redispatchCalls(r.calls.AddPeer(worker)...)
}

// FailWorker removes worker, and fails its in-flight calls with balance.ErrLost.
func (r *Router[C]) FailWorker(worker *zmtp.Peer) {
	for _, entry := range r.calls.RemovePeer(worker) {
		r.failCall(entry, balance.ErrLost)
	}
}

// CancelMatching cancels the calls for which matches returns true, and returns their number.
func (r *Router[C]) CancelMatching(matches func(Call[C]) bool) int {
	r.requeueMu.Lock()
	cancelled := r.calls.CancelMatching(func(pending pendingCall[C]) bool { return matches(pending.toCall()) })
	r.requeueMu.Unlock()
	for _, entry := range cancelled {
		entry.Call.release()
		if entry.Peer != nil {
			r.transport.SendCancel(entry.Peer, entry.ID)
		}
	}
	return len(cancelled)
}

// Close fails every pending call, and every call that is dispatched later.
func (r *Router[C]) Close() {
	for _, entry := range r.calls.Close() {
		r.failCall(entry, balance.ErrLost)
	}
}
