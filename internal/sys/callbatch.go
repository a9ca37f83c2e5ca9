package sys

import (
	"slices"
	"syscall"
)

// MaxBatchCalls is the maximum number of calls in one submission of a CallBatch.
const MaxBatchCalls = 32

// A CallBatch makes several socket calls in order: in one io_uring submission where that works, and otherwise one by one.
// The results are the same on both paths. Add calls, Submit them, and then take each one back with NextResult.
//
// The zero value is ready. It is not safe for concurrent use.
type CallBatch struct {
	calls       []Call
	resultIndex int
	sink        []byte
	ring        ring
}

// An Op is the function that a Call represents.
type Op uint8

// OpSendMore is Send with more set.
const (
	OpRecv Op = iota
	OpPeek
	OpSend
	OpSendMore
	OpClose
)

// A Call is one entry of a CallBatch.
type Call struct {
	Op   Op
	FD   int
	Data []byte // storing it here moves it to the heap, where the kernel can use its address

	N     int
	Errno syscall.Errno
}

// Add appends a call. data must not be empty, unless op is OpClose.
func (b *CallBatch) Add(op Op, fd int, data []byte) {
	b.calls = append(b.calls, Call{Op: op, FD: fd, Data: data})
}

// GetSink returns size bytes for input that is to be discarded. All calls may share them.
func (b *CallBatch) GetSink(size int) []byte {
	b.sink = slices.Grow(b.sink, size)
	return b.sink[:size]
}

// Submit makes the calls that were added. None of them blocks.
func (b *CallBatch) Submit() {
	for i := b.ring.submitCalls(b.calls); i < len(b.calls); i++ {
		switch c := &b.calls[i]; c.Op {
		case OpRecv:
			c.N, c.Errno = Recv(c.FD, c.Data)
		case OpPeek:
			c.N, c.Errno = Peek(c.FD, c.Data)
		case OpSend, OpSendMore:
			c.N, c.Errno = Send(c.FD, c.Data, c.Op == OpSendMore)
		case OpClose:
			Close(c.FD)
		}
	}
}

// NextResult removes and returns the first call.
func (b *CallBatch) NextResult() Call {
	c := b.calls[b.resultIndex]
	b.resultIndex++
	if b.resultIndex == len(b.calls) {
		clear(b.calls)
		b.calls, b.resultIndex = b.calls[:0], 0
	}
	return c
}

// Close releases the ring, if b has opened one.
func (b *CallBatch) Close() { b.ring.close() }
