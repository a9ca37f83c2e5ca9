package thriftwire

import (
	"context"
	"errors"

	"github.com/apache/thrift/lib/go/thrift"
)

// A Scanner finds the end of an unframed message. It resumes at the end of the previous input, so the cost
// does not depend on how the message is split across reads. The zero value is ready for one message.
type Scanner struct {
	pos    int
	levels []nestingLevel // the structs and containers that enclose pos
	json   jsonScanner
}

// A nestingLevel is a struct or a container that is being scanned.
type nestingLevel struct {
	remaining int64           // count of unread values, including a map's keys; negative for a struct
	types     [2]thrift.TType // indexed by remaining%2
}

// A tokenReader is the part of the binary and the compact protocol that a Scanner uses.
type tokenReader interface {
	thrift.TProtocol
	readMapHeader() (key, value thrift.TType, count int, err error)
	readListHeader() (element thrift.TType, count int, err error)
	skipScalar(thrift.TType) error
}

// Reset makes s ready for another message.
func (s *Scanner) Reset() { *s = Scanner{levels: s.levels[:0]} }

// Scan returns the size of the first message in input, or ErrIncomplete. After that error, the next call's
// input must begin with the same bytes.
func (s *Scanner) Scan(format Format, input []byte, limits Limits) (size int, err error) {
	minSize := int64(len(input)) + 1 // lower bound on the message's size, if it is incomplete
	if format == JSON {
		size, err = s.json.findEnd(input)
	} else {
		c := GetCodec(limits)
		c.requiredBytes = 0
		err = s.scanTokens(c, c.Open(format, input).(tokenReader))
		size, minSize = s.pos, max(minSize, int64(s.pos)+int64(c.requiredBytes))
		c.Release()
	}
	switch {
	case err == nil:
		return size, limits.CheckSize(int64(size))
	case errors.Is(err, ErrIncomplete) && minSize > int64(limits.MaxMessageBytes):
		return 0, limits.newTooLargeError()
	default:
		return 0, err
	}
}

// scanTokens updates s only after a complete token, which is a header or a value.
func (s *Scanner) scanTokens(c *Codec, p tokenReader) (err error) {
	ctx := context.Background()
	c.pos = s.pos
	if s.pos == 0 {
		_, _, _, err = p.ReadMessageBegin(ctx)
		if err != nil {
			return err
		}
		s.levels = append(s.levels, nestingLevel{remaining: -1})
	}
	for s.pos = c.pos; len(s.levels) > 0; s.pos = c.pos {
		top := len(s.levels) - 1
		remaining := s.levels[top].remaining
		next := s.levels[top].types[remaining&1]
		if remaining < 0 {
			_, next, _, err = p.ReadFieldBegin(ctx)
			if err != nil {
				return err
			}
		}
		switch {
		case remaining == 0 || remaining < 0 && next == thrift.STOP:
			s.levels = s.levels[:top]
			continue
		case next >= thrift.STRUCT && next <= thrift.LIST:
			err = s.pushLevel(c, p, next)
		default:
			err = p.skipScalar(next)
		}
		if err != nil {
			return err
		}
		if remaining > 0 {
			s.levels[top].remaining--
		}
	}
	return nil
}

func (s *Scanner) pushLevel(c *Codec, p tokenReader, t thrift.TType) (err error) {
	var (
		even, odd thrift.TType
		count     int
		remaining = int64(-1)
	)
	switch t {
	case thrift.STRUCT:
	case thrift.MAP:
		even, odd, count, err = p.readMapHeader()
		remaining = 2 * int64(count)
	default:
		even, count, err = p.readListHeader()
		odd, remaining = even, int64(count)
	}
	switch {
	case err != nil:
		return err
	case count < 0:
		return newNegativeCountError(count)
	case len(s.levels) >= c.limits.MaxDepth:
		return c.limits.newDepthError()
	}
	s.levels = append(s.levels, nestingLevel{remaining: remaining})
	types := &s.levels[len(s.levels)-1].types
	types[0], types[1] = even, odd
	return c.limits.CheckSize(int64(c.pos) + remaining)
}
