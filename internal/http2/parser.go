package http2

// A Parser is Frame.Parse for the input of a connection. It returns a DATA frame without padding in parts, as
// it arrives, so that its start need not be kept and joined with the next read. Only the last part has the flags.
type Parser struct {
	// These describe the rest of the DATA frame in progress, if remainingBytes is positive.
	remainingBytes int
	streamID       uint32
	flags          Flags
}

// Parse sets f to the next frame or part, and returns its size in input. That is zero if more input is needed.
func (p *Parser) Parse(f *Frame, input []byte, maxPayloadBytes int) (size int, err *Error) {
	if p.remainingBytes == 0 {
		size, err = f.Parse(input, maxPayloadBytes)
		if size > 0 || err != nil || len(input) <= FrameHeaderBytes || f.Type != FrameData || f.Has(FlagPadded) || f.StreamID == 0 {
			return size, err
		}
		*p, size = Parser{f.Length, f.StreamID, f.Flags}, FrameHeaderBytes
	}
	payload := input[size:min(len(input), size+p.remainingBytes)]
	p.remainingBytes -= len(payload)
	*f = Frame{Type: FrameData, StreamID: p.streamID, Length: len(payload), Payload: payload}
	if p.remainingBytes == 0 {
		f.Flags = p.flags
	}
	return size + len(payload), nil
}
