package thriftsrv

// ReservedBytes returns the bytes that currently count against MaxMemory.
func (s *Server) ReservedBytes() int64 {
	s.initCore()
	return s.protocol.memory.ReservedBytes()
}

// ReservedBytes returns the bytes that currently count against MaxMemory.
func (h *Handler) ReservedBytes() int64 { return h.memory.ReservedBytes() }
