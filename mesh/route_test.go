package mesh_test

import (
	"bytes"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh"
	"github.com/baton/baton/mesh/coord"
	"github.com/baton/baton/mesh/zmtp"
)

func TestPortOptionsAreAcceptedOnlyOnTheirRoute(t *testing.T) {
	runForEachRoute(t, "ipc name store exchange", func(t *testing.T, address string, newComponent func() *mesh.Component) {
		c, route := newComponent(), t.Name()[len("TestPortOptionsAreAcceptedOnlyOnTheirRoute/"):]
		for field, test := range map[string]struct {
			opts  mesh.PortOptions
			route string
		}{
			"PortOptions.Reverse": {mesh.PortOptions{Reverse: true}, "ipc"},
			"PortOptions.IPCOnly": {mesh.PortOptions{IPCOnly: true}, "name"},
			"PortOptions.Tag":     {mesh.PortOptions{Tag: "eu"}, "exchange"},
		} {
			_, err := c.NewPublisher[int](address, &test.opts)
			if route == test.route {
				testbed.RequireNoError(t, err)
			} else {
				assertErrorContains(t, err, field)
			}
		}
		if route != "exchange" {
			assertErrorContains(t, must(c.NewPublisher[int](address, nil)).PublishTo(t.Context(), "eu", 1), `tag is "eu"`)
		}
	})
}

func TestPortsRejectUnsupportedRoute(t *testing.T) {
	c := startComponent(t, mesh.Options{Node: joinNode(t, coord.NewMemory())})
	_, err := c.Serve("store://topic", doubleValue, nil)
	assertErrorContains(t, err, "not calls")
	_, err = c.NewClient[int, int]("store://topic", nil)
	assertErrorContains(t, err, "not calls")
	_, err = c.NewPair("topic", doubleValue, nil)
	assertErrorContains(t, err, "requires an exchange:// address")
	_, err = c.NewBroker("topic", ephemeralAddress, nil)
	assertErrorContains(t, err, "a broker must bind")
}

func TestBrokerReturnsRoutingFramesWithReply(t *testing.T) {
	c := startComponent(t, mesh.Options{})
	broker := must(c.NewBroker(ephemeralAddress, ephemeralAddress, nil))
	must(c.Work(broker.BackAddr(), doubleValue, nil))
	dealer := newPlainSocket(t, zmtp.Dealer, zmtp.Options{})
	testbed.RequireNoError(t, dealer.Connect(broker.Addr()))
	const callID = "\x00btn00000001"
	for _, prefix := range []string{"", "|", "hop1|hop2||", callID + "||", "hop|" + callID + "||"} {
		testbed.RequireNoError(t, dealer.Send(t.Context(), bytes.Split([]byte(prefix+"21"), []byte("|"))...))
		if reply := string(bytes.Join(must(dealer.Recv(t.Context())), []byte("|"))); reply != prefix+"42" {
			t.Errorf("the reply is %q; expected %q", reply, prefix+"42")
		}
	}
}
