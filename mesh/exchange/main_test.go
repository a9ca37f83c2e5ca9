package exchange_test

import (
	"bytes"
	"cmp"
	"context"
	"log/slog"
	"strings"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh/exchange"
	"github.com/baton/baton/mesh/zmtp"
)

var users = exchange.Users{
	"ann": {Password: "secret"},
	"bob": {Password: "secret", Rights: &exchange.Rights{Send: []string{"orders"}, Receive: []string{"news.*"}}},
	"eve": {},
}

type testBroker struct {
	*exchange.Broker
	t        *testing.T
	endpoint string
}

func startBroker(t *testing.T, opts exchange.Options) *testBroker {
	opts.Logger = cmp.Or(opts.Logger, slog.New(slog.DiscardHandler))
	b, err := exchange.New(&opts)
	testbed.RequireNoError(t, err)
	t.Cleanup(func() { _ = b.Close() })
	endpoint, err := b.Bind("ipc://" + testbed.NewShortTempDir(t) + "/s")
	testbed.RequireNoError(t, err)
	return &testBroker{b, t, endpoint}
}

func startBrokerWithUsers(t *testing.T, opts exchange.Options) *testBroker {
	opts.Authenticate = users.Authenticate
	return startBroker(t, opts)
}

// A testClient sends and expects messages as text, with "|" between the frames.
type testClient struct {
	*zmtp.Socket
	t *testing.T
}

func (b *testBroker) connect() testClient {
	socket, err := zmtp.New(zmtp.Dealer, nil)
	testbed.RequireNoError(b.t, err)
	b.t.Cleanup(func() { _ = socket.Close() })
	testbed.RequireNoError(b.t, socket.Connect(b.endpoint))
	return testClient{socket, b.t}
}

func (b *testBroker) logIn(username string) testClient {
	client := b.connect()
	client.expectResponse("LOGIN|1|"+username+"|secret", "OK|1")
	return client
}

func (b *testBroker) joinTopic(topic, kind string) testClient {
	client := b.logIn("ann")
	client.expectResponse("JOIN|1|"+topic+"|"+kind+"|", "OK|1")
	return client
}

func (c testClient) sendFrames(text string) {
	c.t.Helper()
	testbed.RequireNoError(c.t, c.Send(c.t.Context(), bytes.Split([]byte(text), []byte("|"))...))
}

// expectFrames returns the next message, which must start with expected.
func (c testClient) expectFrames(expected string) zmtp.Message {
	c.t.Helper()
	ctx, cancel := context.WithTimeout(c.t.Context(), testbed.DefaultTimeout)
	defer cancel()
	m, err := c.Recv(ctx)
	if got := string(bytes.Join(m, []byte("|"))); err != nil || !strings.HasPrefix(got, expected) {
		c.t.Fatalf("got %.200q, %v; expected %q", got, err, expected)
	}
	return m
}

func (c testClient) expectResponse(text, expected string) {
	c.t.Helper()
	c.sendFrames(text)
	c.expectFrames(expected)
}

// receiveRequestID receives a REQUEST, and returns its call ID.
func (c testClient) receiveRequestID() string {
	c.t.Helper()
	return string(c.expectFrames("REQUEST|")[1])
}
