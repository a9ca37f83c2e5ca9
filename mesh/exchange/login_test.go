package exchange_test

import (
	"strings"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh/exchange"
	"github.com/baton/baton/mesh/zmtp"
)

func TestBrokerRejectsLoginAndPlainTextByDefault(t *testing.T) {
	broker := startBroker(t, exchange.Options{})
	broker.connect().expectResponse("LOGIN|1|ann|secret", "ERROR|1|denied")
	if _, err := broker.Bind("tcp://*:0"); err == nil || !strings.Contains(err.Error(), "plain text") {
		t.Fatal(err)
	}
}

func TestLoginRejectsBadCredentials(t *testing.T) {
	broker := startBrokerWithUsers(t, exchange.Options{})
	for _, credentials := range []string{"ann|wrong", "ann|", "eve|", "nobody|", "|"} {
		broker.connect().expectResponse("LOGIN|1|"+credentials, "ERROR|1|denied|wrong username or password")
	}
	broker.connect().expectResponse("PUBLISH|1|news|||", "ERROR|1|denied|not authenticated")
	broker.logIn("bob").expectResponse("LOGIN|2|ann|secret", "ERROR|2|conflict")
	if stats := broker.Stats(); stats.Refused != 5 || stats.Clients != 1 {
		t.Fatalf("Stats returned %+v; expected Refused = 5 and Clients = 1", stats)
	}
}

func TestLoginTimeout(t *testing.T) {
	startBrokerWithUsers(t, exchange.Options{LoginTimeout: 10 * time.Millisecond}).connect().expectFrames("ERROR||denied|no LOGIN within the LoginTimeout of 10ms")
}

func TestMessageSizeIsLimitedBeforeLogin(t *testing.T) {
	var log testbed.Log
	broker, largeMessage := startBrokerWithUsers(t, exchange.Options{Logger: log.Logger()}), "PUBLISH|2|news|||"+strings.Repeat("x", 65<<10)
	ann := broker.connect()
	ann.sendFrames("LOGIN||ann|secret") // an empty id gets no OK
	ann.expectResponse(largeMessage, "OK|2")
	broker.connect().sendFrames(largeMessage)
	log.WaitForText(t, "which is 65536 bytes")
}

func TestTooManyMessagesBeforeLoginCloseConnection(t *testing.T) {
	disconnected := make(chan error, 1)
	socket, err := zmtp.New(zmtp.Dealer, &zmtp.Options{OnPeerDown: func(_ *zmtp.Peer, cause error) {
		select {
		case disconnected <- cause:
		default:
		}
	}})
	testbed.RequireNoError(t, err)
	defer socket.Close()
	testbed.RequireNoError(t, socket.Connect(startBrokerWithUsers(t, exchange.Options{LoginTimeout: time.Hour}).endpoint))
	for range 100 {
		testClient{socket, t}.expectResponse("MAY|1|news", "ERROR|1|denied|not authenticated")
	}
	_ = testbed.Receive(t, disconnected, "the disconnect") // the cause does not matter
}

func TestRightsApplyToEveryVerb(t *testing.T) {
	bob := startBrokerWithUsers(t, exchange.Options{}).logIn("bob")
	for request, response := range map[string]string{
		"JOIN|1|news.eu|fanout|": "OK|1", "MAY|1|orders": "OK|1", "CALL|1|orders|||": "ERROR|1|absent",
		"JOIN|1|news|fanout|": "ERROR|1|denied", "JOIN|1|orders|workers|": "ERROR|1|denied", "JOIN|1|news.x|exclusive|": "ERROR|1|denied",
		"MAY|1|orders2": "ERROR|1|denied", "PUBLISH|1|news.eu|||": "ERROR|1|denied", "CALL|1|news.eu|||": "ERROR|1|denied",
	} {
		bob.expectResponse(request, response)
	}
}
