package mesh_test

import (
	"encoding/json"
	"errors"
	"strings"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh"
	"github.com/baton/baton/mesh/coord"
	"github.com/baton/baton/mesh/zmtp"
)

func TestNamedSubscriberGetsLastValueAndFindsNewPublisher(t *testing.T) {
	testbed.CheckLeaks(t)
	opts := mesh.Options{Node: joinNode(t, coord.NewMemory())}
	got, _ := collectMessages[int](startComponent(t, opts), "price", nil)
	for value := 1; value <= 2; value++ {
		c := startComponent(t, opts)
		p := must(c.NewPublisher[int]("price", &mesh.PortOptions{IPCOnly: value == 2}))
		testbed.RequireNoError(t, p.Publish(t.Context(), value))
		lateMessages, port := collectMessages[int](startComponent(t, opts), "price", nil)
		if a, b := receiveNonzero(t, got), receiveNonzero(t, lateMessages); a.Value != value || b.Value != value {
			t.Fatalf("got %d and %d; expected %d", a.Value, b.Value, value)
		}
		if record := must(opts.Node.List(t.Context(), "mesh/product/price"))[0].Data; strings.Contains(record, "tcp://") != (value == 1) {
			t.Fatalf("publisher %d is registered as %s", value, record)
		}
		testbed.RequireNoError(t, errors.Join(port.Close(), c.Close()))
	}
}

// publishSeven publishes 7 under the name "local", and returns the service record.
func publishSeven(t *testing.T, node *coord.Node, opts *mesh.PortOptions) (record map[string]string) {
	testbed.RequireNoError(t, must(startComponent(t, mesh.Options{Node: node}).NewPublisher[int]("local", opts)).Publish(t.Context(), 7))
	testbed.RequireNoError(t, json.Unmarshal([]byte(must(node.List(t.Context(), "mesh/product/local"))[0].Data), &record))
	return record
}

// registerRemotePublisher registers record under the name "remote", with an IPC path that does not exist.
func registerRemotePublisher(t *testing.T, node *coord.Node, record map[string]string) {
	record["ipc"] = "/no/such/socket"
	must(node.Register(t.Context(), "mesh/product/remote", "remote-1", string(must(json.Marshal(record)))))
}

func TestNamedRouteFallsBackToTCP(t *testing.T) {
	credentials := zmtp.Options{Username: "ann", Password: "secret", Authenticate: func(_, password string) bool { return password == "secret" }}
	for _, opts := range []*mesh.PortOptions{nil, {Socket: zmtp.Options{Authenticate: credentials.Authenticate}}} {
		node := joinNode(t, coord.NewMemory())
		record := publishSeven(t, node, opts)
		if hasKey := record["key"] != ""; hasKey != (opts == nil) {
			t.Fatalf("with the options %+v the port is registered as %v", opts, record)
		}
		registerRemotePublisher(t, node, record)
		if got, _ := collectMessages[int](startComponent(t, mesh.Options{Node: node}), "remote", &mesh.PortOptions{Socket: credentials}); receiveNonzero(t, got).Value != 7 {
			t.Fatal("the received value is not 7")
		}
	}
}

func TestNamedPortBindsLoopbackAndRequiresKey(t *testing.T) {
	record := publishSeven(t, joinNode(t, coord.NewMemory()), nil)
	if !strings.HasPrefix(record["tcp"], "tcp://127.0.0.1:") {
		t.Fatalf("unexpected service record %v", record)
	}
	var log testbed.Log
	unauthorized := must(zmtp.New(zmtp.Sub, &zmtp.Options{Username: "baton", Password: "wrong", Logger: log.Logger()}))
	defer unauthorized.Close()
	testbed.RequireNoError(t, unauthorized.Connect(record["tcp"]))
	log.WaitForText(t, "denied")
}

func TestNamedPortUsesTLSWithCertificate(t *testing.T) {
	node, certificate := joinNode(t, coord.NewMemory()), testbed.NewCertificate(t)
	c := startComponent(t, mesh.Options{Node: node, Host: "127.0.0.1", TLSConfig: certificate.Client})
	_, err := c.NewPublisher[int]("local", nil)
	assertErrorContains(t, err, "no certificate")
	record := publishSeven(t, node, &mesh.PortOptions{Socket: zmtp.Options{TLSConfig: certificate.Server}})
	registerRemotePublisher(t, node, record)
	if got, _ := collectMessages[int](c, "remote", nil); receiveNonzero(t, got).Value != 7 || !strings.HasPrefix(record["tcp"], "tls://") {
		t.Fatalf("unexpected service record %v", record)
	}
}

func TestNamedPortWithoutCertificateRegistersOnlyIPC(t *testing.T) {
	node := joinNode(t, coord.NewMemory())
	c := startComponent(t, mesh.Options{Node: node, TLSConfig: testbed.NewCertificate(t).Client})
	must(c.Serve("local", doubleValue, nil))
	if record := must(node.List(t.Context(), "mesh/service/local"))[0].Data; strings.Contains(record, `"tcp"`) {
		t.Fatalf("unexpected service record %v", record)
	}
	assertDoubleCall(t, must(c.NewClient[int, int]("local", nil)), 4)
}

func TestUnreachableNamedPortIsLogged(t *testing.T) {
	for cause, record := range map[string]map[string]string{
		"IPCOnly": {}, "set Options.Host": {"tcp": "tcp://" + testbed.FindFreeAddr(t, "tcp").String(), "only": "another machine"},
	} {
		var log testbed.Log
		node := joinNode(t, coord.NewMemory())
		registerRemotePublisher(t, node, record)
		collectMessages[int](startComponent(t, mesh.Options{Node: node, Logger: log.Logger()}), "remote", nil)
		log.WaitForText(t, cause)
	}
}

func TestLastValueIsNotRepeatedAfterReconnect(t *testing.T) {
	encodeEnvelope := func(id string) []byte { return []byte("\x01timetime" + id + "\x00\x00") }
	subscribed := make(chan *zmtp.Peer, 10)
	publisher := newPlainSocket(t, zmtp.XPub, zmtp.Options{Verbose: true, Handler: func(from *zmtp.Peer, m zmtp.Message) {
		if m[0][0] == 1 && from.Send(encodeEnvelope("00000001"), []byte("1")) == nil {
			subscribed <- from
		}
	}})
	node := joinNode(t, coord.NewMemory())
	registerRemotePublisher(t, node, map[string]string{"tcp": must(publisher.Bind(ephemeralAddress))})
	got, _ := collectMessages[int](startComponent(t, mesh.Options{Node: node}), "remote", nil)
	testbed.Receive(t, subscribed, "the subscription").Close()
	testbed.RequireNoError(t, testbed.Receive(t, subscribed, "the second subscription").Send(encodeEnvelope("00000002"), []byte("2")))
	if first, second := receiveNonzero(t, got).Value, receiveNonzero(t, got).Value; first != 1 || second != 2 {
		t.Fatalf("received %d and %d; expected 1 and 2", first, second)
	}
}
