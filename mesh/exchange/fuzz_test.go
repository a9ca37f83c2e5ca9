package exchange_test

import (
	"strings"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh/exchange"
)

// Each line is a message from one of three clients, selected by its first byte. A # expands to all but the last byte of a call ID.
func FuzzMessages(f *testing.F) {
	f.Add("0JOIN|1|t|workers|\n1JOIN||t|workers|\n2CALL|c|t|5||x\n0REPLY|#\x01|y\n1FAIL|#\x01|busy|z\n2CALL|d|t|||\n2CANCEL|d|t\n0PASS|")
	f.Add("0JOIN|1|t|exclusive|\n1JOIN|1|t|exclusive|\n2JOIN|1|t|exclusive|\n0CALL||t|||\n1PASS|#\x01\n0PUBLISH|1|t|||\n1LEAVE|1|t")
	f.Add("0JOIN|1|t|fanout|eu\n1PUBLISH||t|eu||x\n2MAY|1|\n0\n1LOGIN|1|ann|secret\n2CALL|1")
	f.Fuzz(func(t *testing.T, script string) {
		const sentinelID = "the end of a step"
		if len(script) > 1000 || strings.Contains(script, sentinelID) {
			t.Skip()
		}
		broker := startBrokerWithUsers(t, exchange.Options{})
		clients := [...]testClient{broker.logIn("ann"), broker.logIn("ann"), broker.logIn("ann")}
		for line := range strings.FieldsFuncSeq(script, func(r rune) bool { return r == '\n' }) {
			client := clients[int(line[0])%len(clients)]
			client.sendFrames(strings.ReplaceAll(line[1:], "#", "\x00btn\x00\x00\x00\x00\x00\x00\x00"))
			// A panic would close the connection, and the client would no longer be logged in.
			client.sendFrames("MAY|" + sentinelID + "|t")
			m := client.expectFrames("")
			for string(m[1]) != sentinelID {
				m = client.expectFrames("")
			}
			if string(m[0]) != "OK" {
				t.Fatalf("after %q, the response to MAY was %q; expected OK", line, m)
			}
		}
		for _, client := range clients {
			_ = client.Close() // responses may be unread
		}
		testbed.WaitUntil(t, "the broker has no clients or topics", func() bool { stats := broker.Stats(); return stats.Clients == 0 && stats.Topics == 0 })
	})
}
