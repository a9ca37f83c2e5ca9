package sys

// These types and constants are the part of <linux/io_uring.h> that a ring uses. x/sys has none of them.

const (
	ioringSetupSubmitAll   = 1 << 7 // a call that fails does not end the submission
	ioringSetupCoopTaskrun = 1 << 8 // the kernel interrupts no thread to finish a call; needs Linux 5.19
	ioringEnterGetEvents   = 1 << 0
	ioringOffsetRings      = 0
	ioringOffsetEntries    = 0x10000000

	ioringOpClose = 19
	ioringOpSend  = 26
	ioringOpRecv  = 27
)

// ringParams is struct io_uring_params. The offsets are into the mapping at ioringOffsetRings.
type ringParams struct {
	submissionCount, completionCount, flags uint32
	_                                       [7]uint32
	submission                              struct {
		head, tail uint32
		_          [4]uint32
		array      uint32
		_          [3]uint32
	}
	completion struct {
		head, tail uint32
		_          [3]uint32
		entries    uint32
		_          [4]uint32
	}
}

// submissionEntry is struct io_uring_sqe.
type submissionEntry struct {
	opcode       uint8
	_            [3]uint8
	fd           int32
	_            uint64
	address      uint64
	length       uint32
	messageFlags uint32
	userData     uint64
	_            [3]uint64
}

// completionEntry is struct io_uring_cqe.
type completionEntry struct {
	userData uint64
	result   int32 // a count, or a negated errno
	_        uint32
}
