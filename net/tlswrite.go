package net

import (
	"cmp"
	"fmt"
	"os"

	"github.com/baton/baton/internal/buffer"
	"github.com/baton/baton/internal/sys"
	"github.com/baton/baton/poller"
)

const (
	// maxRecordBytes is the maximum plaintext in one TLS record.
	maxRecordBytes = 16 << 10
	// maxBatchedRecords is how many records share one system call. With their overhead they fit a buffer of recordBatchBytes.
	maxBatchedRecords = 7
	recordBatchBytes  = (maxBatchedRecords + 1) * maxRecordBytes
	// maxControlBytes limits the queued handshake and alert records. Only a peer that requests key updates and does
	// not read reaches it.
	maxControlBytes = 256 << 10
)

var errControlLimit = fmt.Errorf("the peer is not reading, and the queued TLS control records exceed %d bytes", maxControlBytes)

// getLowest returns the layer next to the socket, or nil if l is nil.
func (l *tlsLayer) getLowest() *tlsLayer {
	for l != nil && l.lower != nil {
		l = l.lower
	}
	return l
}

// Write receives records from crypto/tls, also during a handshake or a read. crypto/tls makes every write error
// permanent, so Write never waits or times out: it appends what the socket does not accept to the write queue.
func (l *tlsLayer) Write(p []byte) (int, error) {
	// Only the goroutine that reads, and so holds c.readMu, writes handshake records.
	if l.renegotiation != nil && p[0] == recordTypeHandshake {
		l.beginRenegotiation()
	}
	if l.lower != nil {
		return l.lower.conn.Write(p)
	}
	l.c.lockWire()
	queued, err := l.sendOrQueueRecords(p)
	l.c.unlockWire(l)
	if err != nil {
		return 0, err
	}
	// Either send sees the new wireBytes after it clears encrypting, or this call sees that it has cleared it.
	if queued && !l.encrypting.Load() {
		l.c.getFlusher().requestFlush()
	}
	return len(p), nil
}

// sendOrQueueRecords reports whether it appended any of p to wire. The caller must hold wireMu.
func (l *tlsLayer) sendOrQueueRecords(p []byte) (queued bool, err error) {
	c, isData := l.c, l.encrypting.Load()
	if l.batch != nil {
		l.batch = appendBuffers(l.batch, [][]byte{p}, len(p))
		return false, nil
	}
	if c.out.wire == nil {
		l.controlBytes = 0
		if !isData || !c.flags.has(flagWriteDeferred) {
			n, err := c.sendPlain(l.fd, p, nil, sendNonblocking)
			if err != errWouldBlock {
				return false, err
			}
			p = p[n:]
		}
	}
	if !isData {
		if l.controlBytes > maxControlBytes {
			return false, errControlLimit
		}
		l.controlBytes += int32(len(p))
	}
	c.out.appendWire(p, nil)
	return true, nil
}

// send encrypts first and then rest. The caller must hold c.writeMu.
//
// A blocking send flushes each batch of records before it encrypts the next. After a timeout, the remainder of the last
// batch that it counts is sent in the background. A non-blocking send encrypts everything, and leaves wire to the caller.
func (l *tlsLayer) send(first []byte, rest [][]byte, mode sendMode) (total int64, err error) {
	lowest, c := l.getLowest(), l.c
	for n := 0; err == nil; total += int64(n) {
		first, rest = skipBytes(first, rest, n)
		if len(first) == 0 {
			break
		}
		if mode == sendBlocking && c.watch.DeadlineExceeded(poller.Writable) {
			err = os.ErrDeadlineExceeded
			break
		}
		lowest.encrypting.Store(true)
		// A batch would withhold the records of a renegotiation, for which the write then waits.
		if len(first)+countBytes(rest[:min(len(rest), sys.MaxBuffers)]) > maxRecordBytes && l == lowest && l.renegotiation == nil {
			n, err = l.writeBatch(first, rest)
		} else {
			n, err = l.writeRecord(first, rest)
		}
		lowest.encrypting.Store(false)
		if mode == sendBlocking {
			err = cmp.Or(err, c.sendWire(l.fd, mode))
		}
	}
	return total, c.recordWriteResult(mode, err)
}

// writeRecord encrypts up to maxRecordBytes. It joins small buffers, since each write is a record.
func (l *tlsLayer) writeRecord(first []byte, rest [][]byte) (int, error) {
	if len(first) >= maxRecordBytes || len(rest) == 0 {
		return l.conn.Write(first[:min(len(first), maxRecordBytes)])
	}
	record := buffer.Get(maxRecordBytes)
	defer record.Release()
	record.B = append(record.B, first...)
	for i := 0; i < len(rest) && len(record.Available()) > 0; i++ {
		record.Extend(copy(record.Available(), rest[i]))
	}
	return l.conn.Write(record.B)
}

// writeBatch is writeRecord for up to maxBatchedRecords, which crypto/tls would send with one system call each.
func (l *tlsLayer) writeBatch(first []byte, rest [][]byte) (total int, err error) {
	l.c.lockWire()
	l.batch = buffer.Get(recordBatchBytes)
	l.c.unlockWire(l)
	for recordCount := 0; recordCount < maxBatchedRecords && len(first) > 0 && err == nil; recordCount++ {
		var n int
		n, err = l.writeRecord(first, rest)
		first, rest = skipBytes(first, rest, n)
		total += n
	}
	l.c.lockWire()
	defer l.c.unlockWire(l)
	batch := l.batch
	l.batch = nil
	defer batch.Release()
	_, sendErr := l.sendOrQueueRecords(batch.B)
	if sendErr != nil { // the socket has failed, so no later record can follow the lost ones
		return 0, sendErr
	}
	return total, err
}
