package net

import "golang.org/x/sys/unix"

// GetTCPInfo returns the kernel's statistics of the stream's socket.
func (s Stream) GetTCPInfo() (info *unix.TCPInfo, err error) {
	err = s.withDescriptor("get", func(_ *conn, fd int) (err error) {
		info, err = unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		return err
	})
	return info, err
}

// IsCorked reports whether the kernel may be holding output back.
func (s Stream) IsCorked() bool { return s.c.flags.has(flagCorked) }
