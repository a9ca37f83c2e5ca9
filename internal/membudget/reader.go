package membudget

import "io"

// A Reader reserves the capacity of the growing buffer that Source is read into, until Release.
type Reader struct {
	Source io.Reader
	Budget *Budget // nil for no limit

	readBytes, reservedBytes int64
}

// Read requires p to be all the unused capacity of the buffer.
func (r *Reader) Read(p []byte) (int, error) {
	if r.readBytes <= ExemptBytes {
		// A small message is exempt even if its buffer is large.
		p = p[:min(int64(len(p)), ExemptBytes+1-r.readBytes)]
	} else {
		capacity := r.readBytes + int64(len(p))
		err := r.Budget.Resize(r.reservedBytes, capacity)
		if err != nil {
			return 0, err
		}
		r.reservedBytes = capacity
	}
	n, err := r.Source.Read(p)
	r.readBytes += int64(n)
	return n, err
}

// Release ends the reservation, and resets r.
func (r *Reader) Release() {
	r.Budget.Release(r.reservedBytes)
	*r = Reader{}
}
