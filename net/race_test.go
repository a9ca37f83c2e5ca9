//go:build race

package net_test

import (
	"io"
	stdnet "net"
	"os"
	"path/filepath"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/net"
)

// expectOrdered makes the race detector fail the test unless send happens before receive returns. Neither may use
// t, whose mutex would order them.
func expectOrdered(t *testing.T, send func() error, receive func()) {
	t.Helper()
	isWritten := false
	sent := runInBackground(func() error {
		isWritten = true
		return send()
	})
	receive()
	if !isWritten {
		t.Error("receive returned before send")
	}
	testbed.RequireNoError(t, <-sent)
}

func writeByte(w io.Writer) error {
	_, err := w.Write([]byte{0})
	return err
}

// readOnce returns after input or its end.
func readOnce(r io.Reader) { _, _ = r.Read(make([]byte, 16)) }

func TestRaceDetectorOrdersStreamOutputBeforeStandardRead(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	testbed.RequireNoError(t, os.WriteFile(path, []byte{0}, 0o600))
	file, err := os.Open(path)
	testbed.RequireNoError(t, err)
	defer file.Close()
	for name, send := range map[string]func(net.Stream) error{
		"Write":        func(s net.Stream) error { return writeByte(s) },
		"WriteBuffers": func(s net.Stream) error { _, err := s.WriteBuffers([]byte{0}, []byte{0}); return err },
		"WriteSoon":    func(s net.Stream) error { return s.WriteSoon([]byte{0}) },
		"ReadFrom":     func(s net.Stream) error { _, err := s.ReadFrom(io.LimitReader(file, 1)); return err },
		"CloseWrite":   net.Stream.CloseWrite,
		"Close":        net.Stream.Close,
	} {
		t.Run(name, func(t *testing.T) {
			stream, client := newStreamPair(t, "tcp")
			expectOrdered(t, func() error { return send(stream) }, func() { readOnce(client) })
		})
	}
}

func TestRaceDetectorOrdersStandardWriteBeforeStreamInput(t *testing.T) {
	for name, receive := range map[string]func(net.Stream){
		"Read": func(s net.Stream) { readOnce(s) },
		"Peek": func(s net.Stream) { _, _ = s.Peek(1) },
		"OnHangup": func(s net.Stream) {
			hungUp := make(chan struct{})
			_ = s.OnHangup(func() { close(hungUp) })
			<-hungUp
		},
	} {
		t.Run(name, func(t *testing.T) {
			l := testbed.Listen(t, "tcp")
			conn, err := stdnet.Dial("tcp", l.Addr().String())
			testbed.RequireNoError(t, err)
			stream, peer := adoptConn(t, conn), testbed.Accept(t, l)
			expectOrdered(t, func() error { defer peer.Close(); return writeByte(peer) }, func() { receive(stream) })
		})
	}
}

func TestRaceDetectorOrdersDatagrams(t *testing.T) {
	socket, err := stdnet.ListenPacket("udp", "127.0.0.1:0")
	testbed.RequireNoError(t, err)
	peers := make(chan net.Peer, 1)
	server := &net.DatagramServer{Handler: net.DatagramHandlerFunc(func(d *net.Datagram) { peers <- d.From })}
	served := runInBackground(func() error { return server.Serve(socket) })
	defer func() { _, _ = server.Close(), <-served }()
	client, err := stdnet.Dial("udp", socket.LocalAddr().String())
	testbed.RequireNoError(t, err)
	defer client.Close()
	var peer net.Peer
	expectOrdered(t, func() error { return writeByte(client) }, func() { peer = <-peers })
	expectOrdered(t, func() error { return peer.Send([]byte{0}) }, func() { readOnce(client) })
}
