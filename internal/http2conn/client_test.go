package http2conn

import (
	"errors"
	"testing"

	"github.com/baton/baton/internal/http1"
	"github.com/baton/baton/internal/http2"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/net"
)

// A testOwner is the owner of a ClientConn, and the listener of its streams.
type testOwner struct {
	socket net.Stream
	closed chan struct{}
}

func (testOwner) HandleMaxStreamsChange() {}
func (testOwner) HandleHeaderReady()      {}
func (testOwner) HandleStreamClose()      {}

func (o testOwner) CloseSocket() {
	_ = o.socket.Close()
	close(o.closed)
}

func TestClientConnClosesAfterLastStreamID(t *testing.T) {
	listener := testbed.Listen(t, "tcp")
	defer listener.Close()
	socket, err := (&net.Dialer{Dispatcher: testbed.NewDispatcher(t, nil)}).DialContext(t.Context(), "tcp", listener.Addr().String())
	testbed.RequireNoError(t, err)
	owner := testOwner{socket, make(chan struct{})}
	c, err := NewClientConn(socket, nil, &ClientConfig{Config: NewConfig(1<<10, 1<<10, 1<<10)}, owner)
	testbed.RequireNoError(t, err)
	c.lastStreamID = http2.MaxStreamID - 2
	c.Start()

	request := &Request{Listener: owner, Header: []http2.Field{{Name: ":method", Value: "GET"}}, ContentLength: http1.NoLength, EndsStream: true}
	var last ClientStream
	_, err = c.Open(&last, request)
	testbed.RequireNoError(t, err)
	_, err = c.Open(new(ClientStream), request)
	if last.id != http2.MaxStreamID || !errors.Is(err, ErrConnUnusable) || c.GetMaxStreams() >= 0 {
		t.Errorf("stream %d was followed by error %v and a limit of %d, expected the last ID, ErrConnUnusable and a negative limit", last.id, err, c.GetMaxStreams())
	}
	last.Release()
	testbed.Receive(t, owner.closed, "the close")
}
