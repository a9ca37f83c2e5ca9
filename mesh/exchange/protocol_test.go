package exchange_test

import (
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh/exchange"
	"github.com/baton/baton/mesh/internal/locktest"
)

func TestInvalidRequestReturnsErrorAndKeepsConnection(t *testing.T) {
	broker, longName := startBrokerWithUsers(t, exchange.Options{MaxMessageSize: 10, MaxTopics: 1}), strings.Repeat("x", 256)
	broker.joinTopic("jobs", "workers")
	broker.joinTopic("pair", "exclusive")
	client := broker.joinTopic("news", "fanout")
	for request, response := range map[string]string{
		"":                                "ERROR||malformed",
		"HELLO|1":                         "ERROR|1|malformed",
		"CALL|1|jobs":                     "ERROR|1|malformed",
		"MAY|" + longName + "|news":       "ERROR||malformed",
		"MAY|1|" + longName:               "ERROR|1|malformed",
		"JOIN|1|other|queue|":             "ERROR|1|malformed",
		"JOIN|1|other|fanout|" + longName: "ERROR|1|malformed",
		"CALL|1|jobs|1.5||":               "ERROR|1|malformed|the timeout",
		"PUBLISH|1|news||12345|678901":    "ERROR|1|malformed|the message has 11 bytes",
		"JOIN|1|news|fanout|":             "ERROR|1|conflict",
		"JOIN|1|other|fanout|":            "ERROR|1|busy",
		"CALL|1|news|||":                  "ERROR|1|conflict",
		"PUBLISH|1|jobs|||":               "ERROR|1|conflict",
		"PUBLISH|1|pair|||":               "ERROR|1|denied",
		"REPLY|\x00btn12345678|no call":   "ERROR|\x00btn12345678|unknown",
	} {
		client.expectResponse(request, response)
	}
}

func TestLeaveByLastMemberDeletesTopic(t *testing.T) {
	broker := startBrokerWithUsers(t, exchange.Options{})
	first, second := broker.joinTopic("t", "fanout"), broker.logIn("ann")
	second.expectResponse("JOIN|1|t|workers|", "ERROR|1|conflict")
	second.expectResponse("PUBLISH|2|t||envelope|body", "OK|2")
	first.expectFrames("MESSAGE|t|ann|envelope|body")
	first.expectResponse("LEAVE|2|t", "OK|2")
	second.expectResponse("JOIN|3|t|workers|", "OK|3")
}

func TestReplyIsAcceptedOnceFromAssignedMember(t *testing.T) {
	broker := startBrokerWithUsers(t, exchange.Options{})
	worker, caller := broker.joinTopic("t", "workers"), broker.logIn("ann")
	caller.sendFrames("CALL|mine|t|||ping")
	id := worker.receiveRequestID()
	broker.joinTopic("t", "workers").expectResponse("REPLY|"+id+"|forged", "ERROR|"+id+"|unknown")
	worker.sendFrames("REPLY|" + id + "|pong")
	caller.expectFrames("REPLY|mine|pong")
	worker.expectResponse("REPLY|"+id+"|again", "ERROR|"+id+"|unknown")
}

func TestCallFailureCodeReachesCaller(t *testing.T) {
	broker := startBrokerWithUsers(t, exchange.Options{MaxMessageSize: 10})
	worker, caller := broker.joinTopic("t", "workers"), broker.logIn("ann")
	for response, expected := range map[string]string{
		"FAIL|?|failed|why": "failed|why", "FAIL|?|busy|why": "busy|why", "FAIL|?|absent|why": "failed|why", "REPLY|?|12345678901": "failed|the message has 11",
	} {
		caller.sendFrames("CALL|1|t|||")
		worker.sendFrames(strings.Replace(response, "?", worker.receiveRequestID(), 1))
		caller.expectFrames("ERROR|1|" + expected)
	}
	caller.sendFrames("CALL|2|t|||")
	worker.receiveRequestID()
	testbed.RequireNoError(t, worker.Close())
	caller.expectFrames("ERROR|2|lost")
}

func TestCallUsesShorterOfCallerAndBrokerTimeout(t *testing.T) {
	broker := startBrokerWithUsers(t, exchange.Options{CallTimeout: 20 * time.Millisecond})
	worker, caller := broker.joinTopic("t", "workers"), broker.logIn("ann")
	for requested, expected := range map[string]string{"": "20", "3600000": "20", "5": "5"} {
		caller.expectResponse("CALL|1|t|"+requested+"||", "ERROR|1|timeout")
		if forwarded := worker.expectFrames("REQUEST|")[4]; string(forwarded) != expected {
			t.Errorf("the timeout %q was forwarded as %q; expected %q", requested, forwarded, expected)
		}
	}
}

func TestCancelAffectsOnlyOwnCalls(t *testing.T) {
	broker := startBrokerWithUsers(t, exchange.Options{})
	worker, caller, other := broker.joinTopic("t", "workers"), broker.logIn("ann"), broker.logIn("ann")
	caller.sendFrames("CALL|1|t|||")
	caller.sendFrames("CALL|2|t|||")
	first, second := worker.receiveRequestID(), worker.receiveRequestID()
	other.sendFrames("CALL|3|t|||")
	worker.receiveRequestID()
	other.sendFrames("CANCEL|1|t")
	other.expectResponse("MAY|4|t", "OK|4")
	caller.sendFrames("CANCEL|2|t")
	worker.expectFrames("CANCEL|" + second)
	testbed.RequireNoError(t, caller.Close())
	worker.expectFrames("CANCEL|" + first)
}

func TestPassRequeuesCallWithEnvelopeAndBody(t *testing.T) {
	broker := startBrokerWithUsers(t, exchange.Options{})
	first, caller := broker.joinTopic("t", "workers"), broker.logIn("ann")
	caller.sendFrames("CALL|1|t||envelope|body")
	id := first.receiveRequestID()
	second := broker.joinTopic("t", "workers")
	first.sendFrames("PASS|" + id)
	if m := second.expectFrames("REQUEST|"); string(m[5])+string(m[6]) != "envelopebody" {
		t.Fatalf("the requeued request is %q; expected the original envelope and body", m)
	}
	second.sendFrames("PASS|")
	caller.expectFrames("ERROR|1|absent")
}

func TestPassWaitsForAcknowledgedJoin(t *testing.T) {
	for _, requeueAll := range []bool{false, true} {
		broker := startBrokerWithUsers(t, exchange.Options{})
		first, caller := broker.joinTopic("t", "workers"), broker.logIn("ann")
		caller.sendFrames("CALL|1|t|||body")
		id := first.receiveRequestID()
		if requeueAll {
			id = ""
		}
		second := broker.joinTopic("t", "workers")
		resumeJoin := sync.OnceFunc(broker.SuspendLastJoin("t"))
		t.Cleanup(resumeJoin)
		first.sendFrames("PASS|" + id)
		locktest.WaitUntilBlocked(t, "handleRequeue")
		resumeJoin()
		second.sendFrames("REPLY|" + second.receiveRequestID() + "|done")
		caller.expectFrames("REPLY|1|done")
	}
}

func TestJoinOKPrecedesFirstTopicMessage(t *testing.T) {
	broker := startBrokerWithUsers(t, exchange.Options{})
	const roundCount = 50
	var joiners sync.WaitGroup
	for range 8 {
		member := broker.logIn("ann")
		joiners.Go(func() {
			// The other members publish to each topic while this member joins it.
			for i := range roundCount {
				topic := strconv.Itoa(i)
				member.sendFrames("JOIN|join|" + topic + "|fanout|")
				for range 20 {
					member.sendFrames("PUBLISH||" + topic + "|||")
				}
				for m := member.expectFrames(""); string(m[0]) != "OK"; m = member.expectFrames("") {
					if string(m[1]) == topic {
						t.Errorf("%q arrived before the OK", m)
						return
					}
				}
			}
		})
	}
	joiners.Wait()
}
