package servers

import (
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Constants of linux/io_uring.h, which x/sys does not define.
const (
	ringSetupSubmitAll   = 1 << 7
	ringSetupCoopTaskrun = 1 << 8
	ringEnterGetEvents   = 1 << 0
	ringOffsetEntries    = 0x10000000

	opAccept = 13
	opClose  = 19
	opSend   = 26
	opRecv   = 27

	submissionSkipSuccess = 1 << 6 // IOSQE_CQE_SKIP_SUCCESS
	acceptMultishot       = 1 << 0
	completionHasMore     = 1 << 1 // IORING_CQE_F_MORE
)

const ringEntryCount = 1024

// ringParams is struct io_uring_params.
type ringParams struct {
	submissionCount, completionCount, flags uint32
	_                                       [7]uint32
	submissionOffsets                       struct {
		_, tail uint32
		_       [4]uint32
		array   uint32
		_       [3]uint32
	}
	completionOffsets struct {
		head, tail uint32
		_          [3]uint32
		entries    uint32
		_          [4]uint32
	}
}

// A submission is struct io_uring_sqe.
type submission struct {
	opcode, flags   uint8
	opcodeFlags     uint16 // the field ioprio
	fd              int32
	_, addr         uint64
	length, ioFlags uint32
	userData        uint64
	_               [3]uint64
}

// A completion is struct io_uring_cqe.
type completion struct {
	userData uint64
	result   int32
	flags    uint32
}

// A ring is an io_uring instance for one thread. It shares no code with Baton's, so that a change to Baton
// cannot move the floor.
type ring struct {
	fd                                             int
	mappings                                       [2][]byte
	submissions                                    []submission
	completions                                    []completion
	submissionTail, completionHead, completionTail *uint32 // shared with the kernel
	queuedCount                                    uint32  // submissions that the kernel has not consumed
}

// ProbeRing returns an error if this process cannot use io_uring as the floors do, which requires Linux 5.19.
func ProbeRing() error {
	r, err := openRing()
	if err != nil {
		return err
	}
	return errors.Join(r.submit(0), r.close())
}

func openRing() (*ring, error) {
	params := ringParams{flags: ringSetupSubmitAll | ringSetupCoopTaskrun}
	fd, _, errno := unix.Syscall(unix.SYS_IO_URING_SETUP, ringEntryCount, uintptr(unsafe.Pointer(&params)), 0)
	if errno != 0 {
		return nil, os.NewSyscallError("io_uring_setup", errno)
	}
	r := &ring{fd: int(fd)}
	const protection, flags = unix.PROT_READ | unix.PROT_WRITE, unix.MAP_SHARED | unix.MAP_POPULATE
	// One mapping holds both queues, and the array of submission indices is last in it.
	queues, queuesErr := unix.Mmap(r.fd, 0, int(params.submissionOffsets.array+4*ringEntryCount), protection, flags)
	entries, entriesErr := unix.Mmap(r.fd, ringOffsetEntries, ringEntryCount*int(unsafe.Sizeof(submission{})), protection, flags)
	r.mappings = [2][]byte{queues, entries}
	if err := errors.Join(queuesErr, entriesErr); err != nil {
		return nil, errors.Join(fmt.Errorf("mapping the io_uring queues: %w", err), r.close())
	}
	getWord := func(offset uint32) *uint32 { return (*uint32)(unsafe.Pointer(&queues[offset])) }
	r.submissionTail = getWord(params.submissionOffsets.tail)
	r.completionHead, r.completionTail = getWord(params.completionOffsets.head), getWord(params.completionOffsets.tail)
	r.submissions = unsafe.Slice((*submission)(unsafe.Pointer(&entries[0])), ringEntryCount)
	r.completions = unsafe.Slice((*completion)(unsafe.Pointer(&queues[params.completionOffsets.entries])), params.completionCount)
	for index := range uint32(ringEntryCount) {
		*getWord(params.submissionOffsets.array + 4*index) = index
	}
	return r, nil
}

func (r *ring) close() (err error) {
	for _, mapping := range r.mappings {
		if mapping != nil {
			err = errors.Join(err, unix.Munmap(mapping))
		}
	}
	return errors.Join(err, unix.Close(r.fd))
}

// queue adds s to the next submit. The caller must keep queuedCount at or below ringEntryCount.
func (r *ring) queue(s submission) {
	r.submissions[(*r.submissionTail+r.queuedCount)%ringEntryCount] = s
	r.queuedCount++
}

// newTransfer returns a recv or a send. buffer must be on the heap, and stay reachable until the completion.
func newTransfer(opcode uint8, fd int32, buffer []byte, ioFlags uint32, userData uint64) submission {
	return submission{
		opcode: opcode, fd: fd, addr: uint64(uintptr(unsafe.Pointer(unsafe.SliceData(buffer)))), length: uint32(len(buffer)),
		ioFlags: ioFlags, userData: userData,
	}
}

// submit passes the queued submissions to the kernel, and waits until waitCount completions are available.
func (r *ring) submit(waitCount uint32) error {
	atomic.StoreUint32(r.submissionTail, *r.submissionTail+r.queuedCount)
	for {
		n, _, errno := syscall.RawSyscall6(unix.SYS_IO_URING_ENTER, uintptr(r.fd), uintptr(r.queuedCount), uintptr(waitCount), ringEnterGetEvents, 0, 0)
		if errno == 0 {
			r.queuedCount -= uint32(n)
		} else if errno != unix.EINTR {
			return os.NewSyscallError("io_uring_enter", errno)
		}
		if r.queuedCount == 0 && atomic.LoadUint32(r.completionTail)-*r.completionHead >= waitCount {
			return nil
		}
	}
}

// takeCompletions moves up to cap(buffer) completions into buffer, and returns them.
func (r *ring) takeCompletions(buffer []completion) []completion {
	head := *r.completionHead
	buffer = buffer[:min(int(atomic.LoadUint32(r.completionTail)-head), cap(buffer))]
	for i := range buffer {
		buffer[i] = r.completions[(head+uint32(i))&uint32(len(r.completions)-1)]
	}
	atomic.StoreUint32(r.completionHead, head+uint32(len(buffer)))
	return buffer
}
