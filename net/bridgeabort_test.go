package net_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"testing"
	"time"

	"golang.org/x/net/netutil"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/net"
)

// connectWrappedUnix runs s with Guarded on a wrapped unix listener, and returns both ends of a connection.
func connectWrappedUnix(t *testing.T, s *net.Server) (net.Stream, testbed.Conn) {
	t.Helper()
	testbed.CheckLeaks(t)
	s.Guarded = true
	streams := captureStreams(s)
	client := testbed.Dial(t, testbed.ServeOn(t, netutil.LimitListener(testbed.Listen(t, "unix"), 1), s))
	return testbed.Receive(t, streams, "the stream"), client
}

func expectShutdownTimeout(t *testing.T, s *net.Server) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), 600*time.Millisecond) // longer than the delays of a reset
	defer cancel()
	expectErrorIs(t, s.Shutdown(ctx), context.DeadlineExceeded)
}

func TestAbortKeepsWrappedUnixSocketOpenAfterGuardedOutput(t *testing.T) {
	for _, closer := range []string{"peer", "Server.Close"} {
		t.Run(closer, func(t *testing.T) {
			s := newEchoServer()
			stream, client := connectWrappedUnix(t, s)
			testbed.RequireNoError(t, stream.Guard())
			testbed.Send(t, stream, "partial")
			testbed.RequireNoError(t, stream.Abort())
			testbed.Expect(t, client, "partial")
			testbed.Send(t, client, make([]byte, 4<<20)) // input does not end the wait
			expectShutdownTimeout(t, s)
			if closer == "peer" {
				testbed.RequireNoError(t, client.Close())
			} else {
				testbed.RequireNoError(t, s.Close())
			}
			testbed.WaitUntil(t, "the connection is closed", func() bool { return s.Stats().Conns == 0 })
		})
	}
}

func TestAbortClosesWrappedUnixSocketWithoutGuardedOutput(t *testing.T) {
	stream, client := connectWrappedUnix(t, newEchoServer())
	testbed.Send(t, stream, "framed")
	testbed.RequireNoError(t, errors.Join(stream.Guard(), stream.Abort()))
	testbed.Expect(t, client, "framed")
	testbed.ExpectEOF(t, client)
}

func TestCloseDeliversGuardedOutputToWrappedUnixSocketAfterLingerTimeout(t *testing.T) {
	s := newEchoServer()
	s.LingerTimeout = 10 * time.Millisecond
	stream, client := connectWrappedUnix(t, s)
	testbed.RequireNoError(t, errors.Join(stream.Guard(), stream.SetWriteTimeout(100*time.Millisecond)))
	payload := testbed.NewPayload(1, 16<<20)
	sentBytes, err := stream.Write(payload)
	expectTimeout(t, err)
	testbed.RequireNoError(t, stream.Close())
	expectShutdownTimeout(t, s)
	testbed.Expect(t, client, payload[:sentBytes])
	testbed.ExpectEOF(t, client)
}

func TestAbortOfWrappedTLSConnIsNotACleanEnd(t *testing.T) {
	testbed.CheckLeaks(t)
	via, s := transport{cert: testbed.NewCertificate(t)}, newEchoServer()
	streams := captureStreams(s)
	l := netutil.LimitListener(tls.NewListener(testbed.Listen(t, "unix"), via.cert.Server), 1)
	client := via.dial(t, testbed.ServeOn(t, l, s))
	ping(t, client)
	testbed.RequireNoError(t, testbed.Receive(t, streams, "the stream").Abort())
	if _, err := io.ReadAll(client); err == nil {
		t.Fatal("the read ended with io.EOF; expected an error")
	}
}
