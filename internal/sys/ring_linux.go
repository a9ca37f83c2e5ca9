package sys

import (
	"os"
	"runtime"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A ring is an io_uring that is used only to make several non-blocking calls with one entry into the kernel. Every
// call has completed when submitCalls returns, so the kernel retains no buffer, and any thread may make the next
// submission. The zero value opens on first use.
type ring struct {
	state    ringState
	fd       int
	mappings [][]byte

	// These point into mappings.
	submissionHead, submissionTail *atomic.Uint32
	completionHead, completionTail *atomic.Uint32
	submissions                    *[MaxBatchCalls]submissionEntry
	completions                    *[2 * MaxBatchCalls]completionEntry
}

type ringState uint8

const (
	ringUnused ringState = iota
	ringOpen
	ringClosed // also after any failure, so that plain calls follow
)

// HasRing reports whether batches use io_uring. Container runtimes often forbid it, and the
// environment variable is for a seccomp filter that does so by killing the process.
var HasRing = sync.OnceValue(func() bool {
	if os.Getenv("BATON_IO_URING") == "off" {
		return false
	}
	sender, receiver, ok := openProbePair()
	if !ok {
		return false
	}
	defer Close(sender)
	defer Close(receiver)
	var r ring
	defer r.close()
	calls := []Call{{Op: OpRecv, FD: receiver, Data: probeBuffer[:]}, {Op: OpRecv, FD: receiver, Data: probeBuffer[:]}}
	return r.open() && r.enter(calls) == len(calls) && string(probeBuffer[:calls[0].N]) == probeBytes && calls[1].Errno == unix.EAGAIN
})

// probeBuffer is not on a stack, which could move.
var probeBuffer [2 * len(probeBytes)]byte

// open reports whether it succeeded. The caller must call close in either case.
func (r *ring) open() bool {
	params := ringParams{flags: ioringSetupSubmitAll | ioringSetupCoopTaskrun}
	fd, _, errno := unix.Syscall(unix.SYS_IO_URING_SETUP, MaxBatchCalls, uintptr(unsafe.Pointer(&params)), 0)
	if errno != 0 {
		return false
	}
	r.fd, r.state = int(fd), ringOpen
	rings := r.mapMemory(ioringOffsetRings, uintptr(params.submission.array)+4*MaxBatchCalls) // the array comes last
	entries := r.mapMemory(ioringOffsetEntries, unsafe.Sizeof(*r.submissions))
	if rings == nil || entries == nil {
		return false
	}
	getWord := func(offset uint32) *atomic.Uint32 { return (*atomic.Uint32)(unsafe.Add(rings, offset)) }
	r.submissionHead, r.submissionTail = getWord(params.submission.head), getWord(params.submission.tail)
	r.completionHead, r.completionTail = getWord(params.completion.head), getWord(params.completion.tail)
	r.submissions = (*[MaxBatchCalls]submissionEntry)(entries)
	r.completions = (*[2 * MaxBatchCalls]completionEntry)(unsafe.Add(rings, params.completion.entries))
	for i := range uint32(MaxBatchCalls) {
		getWord(params.submission.array + 4*i).Store(i)
	}
	return true
}

// mapMemory returns nil if it fails.
func (r *ring) mapMemory(offset int64, size uintptr) unsafe.Pointer {
	mapping, err := unix.Mmap(r.fd, offset, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		return nil
	}
	r.mappings = append(r.mappings, mapping)
	return unsafe.Pointer(&mapping[0])
}

func (r *ring) close() {
	// These fail only for invalid arguments.
	for _, mapping := range r.mappings {
		_ = unix.Munmap(mapping)
	}
	if r.state == ringOpen {
		_ = unix.Close(r.fd)
	}
	*r = ring{state: ringClosed}
}

// submitCalls makes a prefix of calls, stores their results, and returns its length.
func (r *ring) submitCalls(calls []Call) (submittedCount int) {
	if len(calls) < 2 {
		return 0
	}
	if r.state == ringUnused && (!HasRing() || !r.open()) {
		r.close()
	}
	if r.state != ringOpen {
		return 0
	}
	annotateSend()
	submittedCount = r.enter(calls)
	annotateReceive(0)
	if submittedCount < len(calls) { // memory is exhausted, or a seccomp filter has been installed since
		r.close()
	}
	return submittedCount
}

// callFormats has the io_uring form of each Op. Without MSG_DONTWAIT, the kernel would wait for the socket.
var callFormats = [...]struct {
	opcode       uint8
	messageFlags uint32
}{
	OpRecv:     {ioringOpRecv, unix.MSG_DONTWAIT},
	OpPeek:     {ioringOpRecv, unix.MSG_DONTWAIT | unix.MSG_PEEK},
	OpSend:     {ioringOpSend, unix.MSG_DONTWAIT | unix.MSG_NOSIGNAL},
	OpSendMore: {ioringOpSend, unix.MSG_DONTWAIT | unix.MSG_NOSIGNAL | unix.MSG_MORE},
	OpClose:    {ioringOpClose, 0},
}

// enter is submitCalls for an open ring. If it does not submit all calls, the caller must close the ring.
func (r *ring) enter(calls []Call) (submittedCount int) {
	start := r.submissionTail.Load()
	for i := range calls {
		c := &calls[i]
		format := callFormats[c.Op]
		r.submissions[(start+uint32(i))%MaxBatchCalls] = submissionEntry{
			opcode: format.opcode, messageFlags: format.messageFlags, fd: int32(c.FD), userData: uint64(i),
			address: uint64(uintptr(unsafe.Pointer(unsafe.SliceData(c.Data)))), length: uint32(len(c.Data)),
		}
	}
	r.submissionTail.Store(start + uint32(len(calls)))
	// The queues show the outcome, whatever these calls return.
	_, _, _ = syscall.RawSyscall6(unix.SYS_IO_URING_ENTER, uintptr(r.fd), uintptr(len(calls)), 0, 0, 0, 0)
	submittedCount = int(r.submissionHead.Load() - start)
	head := r.completionHead.Load()
	for int(r.completionTail.Load()-head) < submittedCount { // a kernel may complete a call on another thread
		_, _, _ = unix.Syscall6(unix.SYS_IO_URING_ENTER, uintptr(r.fd), 0, uintptr(submittedCount), ioringEnterGetEvents, 0, 0)
	}
	for i := range uint32(submittedCount) {
		entry := &r.completions[(head+i)%uint32(len(r.completions))]
		c := &calls[entry.userData]
		c.N, c.Errno = int(max(entry.result, 0)), syscall.Errno(max(-entry.result, 0))
	}
	r.completionHead.Store(head + uint32(submittedCount))
	runtime.KeepAlive(calls)
	return submittedCount
}
