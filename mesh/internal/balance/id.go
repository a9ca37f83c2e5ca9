package balance

import (
	"encoding/binary"
	"math"
	"time"

	"github.com/baton/baton/internal/limit"
)

// MagicPrefix starts each frame that only Baton sends.
const MagicPrefix = "\x00btn"

// A CallID is MagicPrefix and a big-endian sequence number. The zero CallID identifies no call.
type CallID [12]byte

func newCallID(sequence uint64) (id CallID) {
	copy(id[:], MagicPrefix)
	binary.BigEndian.PutUint64(id[len(MagicPrefix):], sequence)
	return id
}

func (id *CallID) sequence() uint64 { return binary.BigEndian.Uint64(id[len(MagicPrefix):]) }

// ParseCallID returns the zero CallID and false if frame is not a CallID.
func ParseCallID(frame []byte) (CallID, bool) {
	if len(frame) != len(CallID{}) || string(frame[:len(MagicPrefix)]) != MagicPrefix {
		return CallID{}, false
	}
	return CallID(frame), true
}

// TimeoutMillis is the wire form of a call's remaining time. It is not a deadline, because the
// clocks of two hosts differ. Zero means no timeout.
type TimeoutMillis uint32

// ToMillis rounds timeout up, so that a call does not expire at the server before it does at the caller.
func ToMillis(timeout time.Duration) TimeoutMillis {
	if timeout >= math.MaxUint32*time.Millisecond {
		return 0
	}
	return TimeoutMillis((max(timeout, 1) + time.Millisecond - 1) / time.Millisecond)
}

// Duration is the inverse of ToMillis.
func (m TimeoutMillis) Duration() time.Duration {
	if m == 0 {
		return limit.NoTimeout
	}
	return time.Duration(m) * time.Millisecond
}
