package http1

import "net/http"

// A ResponseParser incrementally parses the header section of a final response.
// As in net/http, Limits.MaxBytes applies to its total size with the preceding 1xx responses.
type ResponseParser struct {
	HeaderSection
	// OnInterim, if not nil, is called for each 1xx response other than 101, while HeaderSection
	// describes head, so that it can call FillResponse. FindHeader returns its error.
	OnInterim func(head []byte) error
	// InterimBytes is the total size of the 1xx responses so far. OnInterim may set it to zero, to
	// exempt them from the limit.
	InterimBytes int

	scannedBytes     int
	ambiguousInterim bool // a 1xx response was ambiguous
}

// Reset prepares p for another response. It keeps Limits and OnInterim.
func (p *ResponseParser) Reset() { p.scannedBytes, p.InterimBytes, p.ambiguousInterim = 0, 0, false }

// FindHeader skips 1xx responses other than 101. It returns their total size, which the caller must
// consume, and the header section that follows them, or ErrIncomplete.
func (p *ResponseParser) FindHeader(input []byte) (skipped int, head []byte, err error) {
	for {
		rest := input[skipped:]
		err = ErrIncomplete
		if p.Limits.MayBeComplete(rest, p.scannedBytes) {
			err = p.ParseResponse(rest)
		}
		if err != nil {
			p.scannedBytes = len(rest)
			return skipped, nil, err
		}
		if p.Size > p.Limits.GetMaxBytes()-p.InterimBytes {
			return skipped, nil, p.Limits.newSizeError()
		}
		head = rest[:p.Size]
		if p.Status/100 != 1 || p.Status == http.StatusSwitchingProtocols {
			p.Close = p.Close || p.ambiguousInterim
			return skipped, head, nil
		}
		p.ambiguousInterim = p.ambiguousInterim || p.ambiguous
		skipped, p.InterimBytes, p.scannedBytes = skipped+p.Size, p.InterimBytes+p.Size, 0
		if p.OnInterim != nil {
			err = p.OnInterim(head)
		}
		if err != nil {
			return skipped, nil, err
		}
	}
}

// SwitchesProtocol reports whether the bytes after a response's header section belong to
// another protocol, regardless of its framing headers.
func (h *HeaderSection) SwitchesProtocol(isConnectRequest bool) bool {
	return h.Status == http.StatusSwitchingProtocols || isConnectRequest && h.Status/100 == 2
}
