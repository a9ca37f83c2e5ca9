package net

import (
	"math/bits"
	"sync"

	"github.com/baton/baton/internal/membudget"
)

// inputMemory counts a Server's input buffers against MaxMemory.
type inputMemory struct {
	once   sync.Once
	budget *membudget.Budget
	// errors maps each *conn with flagNoMemory to its error. A field would enlarge every idle connection.
	errors sync.Map
}

// getInputMemory resolves MaxMemory on first use.
func (s *Server) getInputMemory() *inputMemory {
	s.memory.once.Do(func() {
		if owner, ok := s.Handler.(membudget.Owner); ok {
			s.memory.budget = owner.GetBudget()
			return
		}
		s.memory.budget = new(membudget.Budget)
		s.memory.budget.Configure("Server.MaxMemory", s.MaxMemory)
	})
	return &s.memory
}

// growInput moves the pending bytes to a buffer of size bytes. If MaxMemory does not allow that, it tries smaller
// buffers that hold at least one more byte. The caller must hold readMu.
func (c *conn) growInput(size int) error {
	in, memory := &c.in, c.config.memory
	if size <= membudget.ExemptBytes || memory == nil {
		in.reallocateBuffer(size)
		return nil
	}
	for shift := getCapacityShift(size); ; shift-- {
		err := memory.budget.Resize(1<<in.reservedShift, 1<<shift)
		if err == nil {
			c.clearMemoryError()
			in.reservedShift = shift
			in.reallocateBuffer(1 << shift)
			return nil
		}
		if 1<<(shift-1) <= len(in.pending()) {
			memory.errors.Store(c, err)
			c.flags.Or(flagNoMemory)
			return err
		}
	}
}

// getCapacityShift returns the base-2 logarithm of the capacity of a buffer for size bytes.
func getCapacityShift(size int) uint8 { return uint8(bits.Len(uint(max(size, 1) - 1))) }

// updateReservation is called after the input buffer may have shrunk or been released. The caller must hold readMu.
func (c *conn) updateReservation() {
	if c.in.reservedShift != 0 {
		c.shrinkReservation(cap(c.in.buf.Bytes()))
	}
}

// releaseDetachedBuffer stops counting the buffer that Detach left to a handler, which has now returned.
// A goroutine that holds readMu does the same before it waits or unlocks.
func (c *conn) releaseDetachedBuffer() {
	if c.flags.has(flagDetached) && c.readMu.TryLock() {
		c.updateReservation()
		c.readMu.Unlock()
	}
}

// shrinkReservation reduces the reservation to what a buffer of capacity bytes needs.
func (c *conn) shrinkReservation(capacity int) {
	shift := getCapacityShift(capacity)
	if shift < c.in.reservedShift {
		_ = c.config.memory.budget.Resize(1<<c.in.reservedShift, 1<<shift) // shrinking never fails
		c.in.reservedShift = shift
	}
}

// getMemoryError returns why the input buffer could not grow, unless input has been consumed since.
func (c *conn) getMemoryError() error {
	if !c.flags.has(flagNoMemory) || c.in.consumed {
		return nil
	}
	err, _ := c.config.memory.errors.Load(c)
	return err.(error)
}

func (c *conn) clearMemoryError() {
	if c.flags.has(flagNoMemory) {
		c.flags.And(^flagNoMemory)
		c.config.memory.errors.Delete(c)
	}
}
