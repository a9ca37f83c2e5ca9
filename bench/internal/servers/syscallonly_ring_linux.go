package servers

import (
	"slices"

	"golang.org/x/sys/unix"

	"github.com/baton/baton/bench/internal/child"
)

// ringBatchSize is the maximum number of recv or send calls in one submission.
const ringBatchSize = 16

// ringInputs are the receive buffers. The kernel holds their addresses, so they must not be on a stack.
var ringInputs [ringBatchSize][4096]byte

// newSyscallOnlyRing is newSyscallOnlyEpoll with the recv calls of a batch in one io_uring submission, and the
// send calls in another.
func newSyscallOnlyRing(respond responder) child.ServeFunc {
	return func(network, addr string) error {
		r, err := openRing()
		if err != nil {
			return err
		}
		completions := make([]completion, ringBatchSize)
		return runEpollLoop(network, addr, func(readable []int32) error {
			for batch := range slices.Chunk(readable, ringBatchSize) {
				for i, fd := range batch {
					r.queue(newTransfer(opRecv, fd, ringInputs[i][:], unix.MSG_DONTWAIT, uint64(i)))
				}
				if err := r.submit(r.queuedCount); err != nil {
					return err
				}
				for _, c := range r.takeCompletions(completions) {
					if fd := batch[c.userData]; c.result > 0 {
						r.queue(newTransfer(opSend, fd, respond(ringInputs[c.userData][:c.result]), unix.MSG_DONTWAIT|unix.MSG_NOSIGNAL, 0))
					} else {
						closeRaw(uintptr(fd))
					}
				}
				if err := r.submit(r.queuedCount); err != nil {
					return err
				}
				r.takeCompletions(completions) // the client detects a failed send
			}
			return nil
		})
	}
}

// serveSyscallOnlyRingUWSGI performs the calls of newSyscallOnlyUWSGI through io_uring, with a multishot accept
// and no epoll. A completion's userData is the opcode, and the descriptor above it.
func serveSyscallOnlyRingUWSGI(network, addr string) error {
	listener, err := listenRaw(network, addr, true)
	if err != nil {
		return err
	}
	r, err := openRing()
	if err != nil {
		return err
	}
	accept := submission{opcode: opAccept, opcodeFlags: acceptMultishot, fd: int32(listener), userData: opAccept}
	r.queue(accept)
	completions := make([]completion, ringEntryCount/2) // each queues up to two submissions
	for {
		if err := r.submit(1); err != nil {
			return err
		}
		for _, c := range r.takeCompletions(completions) {
			switch opcode, fd := uint8(c.userData), int32(c.userData>>8); opcode {
			case opAccept:
				if c.result >= 0 {
					r.queue(newTransfer(opRecv, c.result, ringInputs[0][:], 0, uint64(c.result)<<8|opRecv))
				}
				if c.flags&completionHasMore == 0 {
					r.queue(accept)
				}
			case opRecv:
				// With MSG_DONTWAIT the send ends during its submission, so the close needs no link to it.
				send := newTransfer(opSend, fd, uwsgiResponse, unix.MSG_DONTWAIT|unix.MSG_MORE|unix.MSG_NOSIGNAL, opSend)
				send.flags = submissionSkipSuccess
				r.queue(send)
				r.queue(submission{opcode: opClose, flags: submissionSkipSuccess, fd: fd, userData: opClose})
			}
		}
	}
}
