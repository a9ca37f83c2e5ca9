package http1

// A RequestBuilder writes a request that arrived in another syntax as HTTP/1.1. Its result is that of
// ParseRequest for the same text, without the cost of scanning it again.
type RequestBuilder struct {
	section *HeaderSection
	text    []byte
}

// BuildRequest starts a request in h, with buffer as the memory for its text. method must be
// a token, and target must pass IsValue and not be empty.
func (h *HeaderSection) BuildRequest(buffer []byte, method, target string) RequestBuilder {
	h.reset()
	text := append(append(append(buffer[:0], method...), ' '), target...)
	h.Minor, h.Method, h.Target = 1, Span{0, int32(len(method))}, Span{int32(len(method) + 1), int32(len(text))}
	return RequestBuilder{h, append(text, " HTTP/1.1\r\n"...)}
}

// AddField requires a name that is a token, and a value that passes IsValue.
func (b *RequestBuilder) AddField(name, value string) {
	start := len(b.text)
	b.text = AppendValidField(b.text, name, value)
	colon := start + len(name)
	b.section.Fields = append(b.section.Fields, Field{Span{int32(start), int32(colon)}, trimWhitespace(b.text, colon+len(": "), len(b.text)-len("\r\n"))})
}

// Finish returns the text, also with an error.
func (b *RequestBuilder) Finish() (text []byte, err error) {
	b.text = append(b.text, '\r', '\n')
	h, text := b.section, b.text
	h.Size = len(text)
	if h.Size > h.Limits.GetMaxBytes() {
		return text, h.Limits.newSizeError()
	}
	if err := h.checkTarget(text); err != nil {
		return text, err
	}
	return text, h.checkRequestFields(text)
}
