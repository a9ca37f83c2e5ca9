package mesh_test

import (
	"context"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh"
)

func TestPublishPreservesOrderOnEveryRoute(t *testing.T) {
	runForEachRoute(t, "tcp ipc name store exchange", func(t *testing.T, address string, newComponent func() *mesh.Component) {
		c, route := newComponent(), t.Name()[len("TestPublishPreservesOrderOnEveryRoute/"):]
		p := must(c.NewPublisher[int](address, nil))
		got, _ := collectMessages[int](newComponent(), p.Addr(), nil)
		waitForSubscription(t, p, got)
		for i := range 2000 {
			testbed.RequireNoError(t, p.Publish(mesh.WithHeader(t.Context(), "trace", "a\r\nb"), i+1))
		}
		from := map[string]string{"name": c.ID(), "store": c.ID(), "exchange": "ann"}[route]
		for i, lastID := 0, uint64(0); i < 2000; i++ {
			m := receiveNonzero(t, got)
			if m.Value != i+1 || m.From != from || from != "" && (m.Headers["trace"] != "a\r\nb" || m.ID <= lastID || m.Time.IsZero()) {
				t.Fatalf("message %d is %+v", i+1, m)
			}
			lastID = m.ID
		}
	})
}

func TestSubscribeDropsOnlyUndecodableMessage(t *testing.T) {
	type irisMessage struct {
		Count int `json:"value0"`
	}
	c := startComponent(t, mesh.Options{})
	p := must(c.NewPublisher[string](ephemeralAddress, &mesh.PortOptions{Codec: mesh.Raw{}}))
	got, port := collectMessages[irisMessage](c, p.Addr(), nil)
	testbed.WaitUntil(t, "the malformed message is counted", func() bool { return p.Publish(t.Context(), "{") == nil && port.Stats().Undecoded > 0 })
	testbed.RequireNoError(t, p.Publish(t.Context(), `{"value0": 7}`))
	if m := testbed.Receive(t, got, "the valid message"); m.Value.Count != 7 {
		t.Fatalf("received %+v; expected a Count of 7", m)
	}
}

type panickingValue int

func (v *panickingValue) UnmarshalJSON(data []byte) error {
	*v = panickingValue(data[1]) // panics if data has only one digit
	return nil
}

func TestCodecPanicFailsOnlyOneCall(t *testing.T) {
	c := startComponent(t, mesh.Options{})
	server := must(c.Serve(ephemeralAddress, func(context.Context, mesh.Message[panickingValue]) (int, error) { return 20, nil }, nil))
	client := must(c.NewClient[int, int](server.Addr(), nil))
	assertErrorContains(t, <-startCall(t, client), "the codec panicked")
	assertDoubleCall(t, client, 10)
}
