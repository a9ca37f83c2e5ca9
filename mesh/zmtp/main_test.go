package zmtp_test

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh/zmtp"
)

const (
	anyPort = "tcp://127.0.0.1:*"
	// shortTimeout is for timeouts that a test expects to expire.
	shortTimeout = 50 * time.Millisecond
)

// newSocket returns a socket that closes when the test ends.
func newSocket(t *testing.T, kind zmtp.Type, opts zmtp.Options) *zmtp.Socket {
	t.Helper()
	if opts.Logger == nil {
		opts.Logger = slog.New(slog.DiscardHandler)
	}
	if opts.LingerTimeout == 0 {
		opts.LingerTimeout = shortTimeout // raw peers do not close after EOF
	}
	s, err := zmtp.New(kind, &opts)
	testbed.RequireNoError(t, err)
	t.Cleanup(func() { _ = s.Close() })
	return s
}

func newEndpoint(t *testing.T, scheme string) string {
	if scheme == "ipc" {
		return "ipc://" + testbed.NewShortTempDir(t) + "/s"
	}
	return scheme + "://127.0.0.1:*"
}

func bindSocket(t *testing.T, s *zmtp.Socket, endpoint string) string {
	t.Helper()
	bound, err := s.Bind(endpoint)
	testbed.RequireNoError(t, err)
	return bound
}

// connectSockets connects client to a new ipc endpoint of server, and waits until both have completed the
// handshake.
func connectSockets(t *testing.T, server, client *zmtp.Socket) string {
	t.Helper()
	servers, clients, endpoint := server.Stats().Peers, client.Stats().Peers, bindSocket(t, server, newEndpoint(t, "ipc"))
	testbed.RequireNoError(t, client.Connect(endpoint))
	waitForPeerCount(t, server, servers+1)
	waitForPeerCount(t, client, clients+1)
	return endpoint
}

func waitForPeerCount(t *testing.T, s *zmtp.Socket, n int) {
	t.Helper()
	testbed.WaitUntil(t, "the socket has the expected peer count", func() bool { return s.Stats().Peers == n })
}

func contextWithTimeout(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), testbed.DefaultTimeout)
	t.Cleanup(cancel)
	return ctx
}

// newCancelledContext returns a context with which a call returns instead of blocking.
func newCancelledContext() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	cancel()
	return ctx
}

func sendFrames(t *testing.T, s *zmtp.Socket, frames ...string) {
	t.Helper()
	var m zmtp.Message
	for _, frame := range frames {
		m = append(m, []byte(frame))
	}
	testbed.RequireNoError(t, s.Send(contextWithTimeout(t), m...))
}

// receiveWithTimeout applies a timeout to each message. One deadline for a long stream would depend on the
// machine's speed.
func receiveWithTimeout(t *testing.T, s *zmtp.Socket) (zmtp.Message, error) {
	ctx, cancel := context.WithTimeout(t.Context(), testbed.DefaultTimeout)
	defer cancel()
	return s.Recv(ctx)
}

func receiveFrames(t *testing.T, s *zmtp.Socket) (frames []string) {
	t.Helper()
	m, err := receiveWithTimeout(t, s)
	testbed.RequireNoError(t, err)
	for _, frame := range m {
		frames = append(frames, string(frame))
	}
	return frames
}

func assertFrames(t *testing.T, got []string, expected ...string) {
	t.Helper()
	if !slices.Equal(got, expected) {
		t.Fatalf("got %.40q, expected %.40q", got, expected)
	}
}

func assertErrorIs(t *testing.T, err, expected error) {
	t.Helper()
	if !errors.Is(err, expected) {
		t.Fatalf("got the error %v, expected %v", err, expected)
	}
}

func runInBackground(f func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- f() }()
	return done
}

func authenticateTestUser(username, password string) bool {
	return username == "ann" && password == "s3cret"
}
