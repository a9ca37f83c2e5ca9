package mesh_test

import (
	"context"
	"os"
	"sync"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh"
	"github.com/baton/baton/mesh/coord"
	"github.com/baton/baton/mesh/zmtp"
)

// A hookedCodec calls its hook before it decodes.
type hookedCodec struct {
	mesh.JSON
	hook func()
}

func (c hookedCodec) Unmarshal(data []byte, value any) error {
	c.hook()
	return c.JSON.Unmarshal(data, value)
}

func TestNoCallbackStartsAfterPortClose(t *testing.T) {
	c := startComponent(t, mesh.Options{Node: joinNode(t, coord.NewMemory())})
	decoding, latch := make(chan bool, 1), testbed.NewLatch(t)
	// The subtest's CheckLeaks waits for the goroutine that delivers the message.
	var got <-chan mesh.Message[int]
	t.Run("closing", func(t *testing.T) {
		testbed.CheckLeaks(t)
		var port *mesh.Port
		got, port = collectMessages[int](c, "store://topic", &mesh.PortOptions{Codec: hookedCodec{hook: func() { decoding <- true; latch.Wait() }}})
		testbed.RequireNoError(t, must(c.NewPublisher[int]("store://topic", nil)).Publish(t.Context(), 1))
		testbed.Receive(t, decoding, "the message")
		testbed.RequireNoError(t, port.Close())
		latch.Open()
	})
	if len(got) > 0 {
		t.Fatal("the callback ran")
	}
}

func TestComponentCloseWaitsForClosingPort(t *testing.T) {
	tempDirectory := testbed.NewShortTempDir(t)
	t.Setenv("TMPDIR", tempDirectory)
	opts, latch, decoding := mesh.Options{Node: joinNode(t, coord.NewMemory())}, testbed.NewLatch(t), make(chan bool, 1)
	c := startComponent(t, opts)
	p := must(c.NewPublisher[int]("topic", &mesh.PortOptions{Socket: zmtp.Options{LingerTimeout: 4 * shortTimeout}}))
	testbed.RequireNoError(t, p.Publish(t.Context(), 1))
	// This subscriber blocks before it reads the end of the connection, so the publisher lingers.
	collectMessages[int](startComponent(t, opts), "topic", &mesh.PortOptions{Codec: hookedCodec{hook: func() { decoding <- true; latch.Wait() }}})
	defer latch.Open()
	testbed.Receive(t, decoding, "the message")
	go func() { _ = p.Close() }()
	testbed.WaitUntil(t, "the port begins to close", func() bool { return p.Stats().Peers == 0 })
	testbed.RequireNoError(t, c.Close())
	if remaining := must(os.ReadDir(tempDirectory)); len(remaining) > 0 {
		t.Fatalf("Close has returned, but %v has not been removed", remaining)
	}
}

// A hookedContext calls its hook when a call has been assigned a server, but not yet sent.
type hookedContext struct {
	context.Context
	hook func()
}

func (c hookedContext) Deadline() (time.Time, bool) {
	c.hook()
	return c.Context.Deadline()
}

func TestCallFailsOverIfServerClosesBeforeSend(t *testing.T) {
	opts := mesh.Options{Node: joinNode(t, coord.NewMemory())}
	first, client := must(startComponent(t, opts).Serve("topic", doubleValue, nil)), must(startComponent(t, opts).NewClient[int, int]("topic", nil))
	assertDoubleCall(t, client, 1)
	_, err := client.Call(hookedContext{t.Context(), sync.OnceFunc(func() {
		testbed.RequireNoError(t, first.Close())
		testbed.WaitUntil(t, "the client closes its socket", func() bool { return mesh.CountOpenSockets(client.Port) == 0 })
		must(startComponent(t, opts).Serve("topic", doubleValue, nil))
	})}, 2)
	testbed.RequireNoError(t, err)
	testbed.RequireNoError(t, client.Close())
	assertErrorIs(t, <-startCall(t, client), mesh.ErrClosed)
}
