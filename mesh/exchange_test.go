package mesh_test

import (
	"context"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh"
	"github.com/baton/baton/mesh/exchange"
	"github.com/baton/baton/mesh/zmtp"
)

func TestExchangeEnforcesCredentialsAndRights(t *testing.T) {
	_, prefix := startExchange(t, ephemeralAddress)
	for username, password := range map[string]string{"ann": "wrong", "nobody": "", "bob": "secret"} {
		_, err := startComponent(t, mesh.Options{Username: username, Password: password}).NewPublisher[int](prefix+"news.eu", nil)
		assertErrorIs(t, err, mesh.ErrDenied)
	}
	bob := startComponent(t, mesh.Options{Username: "bob", Password: "secret"})
	collectMessages[int](bob, prefix+"news.eu", nil)
	_, err := bob.Serve(prefix+"orders", doubleValue, nil)
	assertErrorIs(t, err, mesh.ErrDenied)
}

func TestExchangePortRejectsEmptyUsername(t *testing.T) {
	_, prefix := startExchange(t, ephemeralAddress)
	c := must(mesh.New(nil))
	defer c.Close()
	_, err := c.NewPublisher[int](prefix+"t", nil)
	assertErrorIs(t, err, mesh.ErrDenied)
	assertErrorContains(t, err, "Options.Username is empty")
}

func TestExchangePortRejectsSocketCredentials(t *testing.T) {
	_, prefix := startExchange(t, ephemeralAddress)
	_, err := startComponent(t, mesh.Options{}).NewPublisher[int](prefix+"t", &mesh.PortOptions{Socket: zmtp.Options{Username: "ann", Password: "secret"}})
	assertErrorContains(t, err, "go in Options.Username")
}

func TestExchangeRejectsWildcardTopic(t *testing.T) {
	_, prefix := startExchange(t, ephemeralAddress)
	c := startComponent(t, mesh.Options{})
	_, err := c.Subscribe(prefix+"news.*", func(context.Context, mesh.Message[int]) {}, nil)
	assertErrorContains(t, err, "no wildcards")
	_, err = c.NewPublisher[int](prefix+"news.*", nil)
	assertErrorContains(t, err, "no wildcards")
}

func TestExchangeLogsClientWithDirectAddress(t *testing.T) {
	var log testbed.Log
	b := must(exchange.New(&exchange.Options{Authenticate: users.Authenticate, Logger: log.Logger()}))
	t.Cleanup(func() { _ = b.Close() })
	startCall(t, must(startComponent(t, mesh.Options{}).NewClient[int, int](must(b.Bind(ephemeralAddress)), nil)))
	log.WaitForText(t, "exchange://")
}

func TestExchangeCallOverTLS(t *testing.T) {
	certificate := testbed.NewCertificate(t)
	b := must(exchange.New(&exchange.Options{Authenticate: users.Authenticate, TLSConfig: certificate.Server}))
	t.Cleanup(func() { _ = b.Close() })
	c, address := startComponent(t, mesh.Options{TLSConfig: certificate.Client}), strings.Replace(must(b.Bind("tls://127.0.0.1:0")), "tls", "exchange", 1)+"/topic"
	must(c.Serve(address, doubleValue, nil))
	assertDoubleCall(t, must(c.NewClient[int, int](address, nil)), 4)
}

func TestPublishToSelectsSubscribersByTag(t *testing.T) {
	_, prefix := startExchange(t, ephemeralAddress)
	c := startComponent(t, mesh.Options{})
	tagged, _ := collectMessages[int](c, prefix+"t", &mesh.PortOptions{Tag: "eu"})
	untagged, _ := collectMessages[int](c, prefix+"t", nil)
	p := must(c.NewPublisher[int](prefix+"t", nil))
	testbed.RequireNoError(t, p.PublishTo(t.Context(), "eu", 1))
	testbed.RequireNoError(t, p.Publish(t.Context(), 2))
	if got := [...]int{receiveNonzero(t, tagged).Value, receiveNonzero(t, tagged).Value, receiveNonzero(t, untagged).Value}; got != [...]int{1, 2, 2} {
		t.Fatalf("received %v; expected [1 2 2]", got)
	}
}

func TestSlowSubscriberDoesNotBlockOthers(t *testing.T) {
	b, prefix := startExchange(t, ephemeralAddress)
	slow, c, latch := startComponent(t, mesh.Options{}), startComponent(t, mesh.Options{}), testbed.NewLatch(t)
	rawOpts := &mesh.PortOptions{Codec: mesh.Raw{}}
	must(slow.Subscribe(prefix+"t", func(context.Context, mesh.Message[[]byte]) { latch.Wait() }, rawOpts))
	got, _ := collectMessages[[]byte](c, prefix+"t", rawOpts)
	p := must(c.NewPublisher[[]byte](prefix+"t", rawOpts))
	for sent, body := 0, make([]byte, 1<<20); b.Stats().Dropped == 0; sent++ {
		testbed.RequireNoError(t, p.Publish(t.Context(), body))
		testbed.Receive(t, got, "the fast subscriber's message")
		if sent > 200 {
			t.Fatal("the exchange dropped no message after 200 MiB")
		}
	}
}

func TestNewPairRejectsThirdMember(t *testing.T) {
	_, prefix := startExchange(t, ephemeralAddress)
	first := must(startComponent(t, mesh.Options{}).NewPair(prefix+"t", doubleValue, nil))
	assertErrorIs(t, <-startCall(t, first), mesh.ErrAbsent)
	second := must(startComponent(t, mesh.Options{}).NewPair(prefix+"t", doubleValue, nil))
	_, err := startComponent(t, mesh.Options{}).NewPair(prefix+"t", doubleValue, nil)
	assertErrorContains(t, err, "already has two members")
	assertDoubleCall(t, first, 1)
	assertDoubleCall(t, second, 2)
}

func TestExchangeCallReturnsErrLostWhenMemberDisconnects(t *testing.T) {
	_, prefix := startExchange(t, ephemeralAddress)
	c, worker, latch, handlerStarted := startComponent(t, mesh.Options{}), startComponent(t, mesh.Options{Workers: 2}), testbed.NewLatch(t), make(chan bool, 1)
	port := must(worker.Serve(prefix+"t", func(context.Context, mesh.Message[int]) (int, error) {
		handlerStarted <- true
		latch.Wait()
		return 0, nil
	}, &mesh.PortOptions{Socket: zmtp.Options{LingerTimeout: shortTimeout}}))
	done := startCall(t, must(c.NewClient[int, int](prefix+"t", nil)))
	testbed.Receive(t, handlerStarted, "the call")
	_ = port.Close()
	assertErrorIs(t, <-done, mesh.ErrLost)
}

func TestPortsRejoinAfterExchangeRestart(t *testing.T) {
	endpoint := "ipc://" + testbed.NewShortTempDir(t) + "/s"
	b, prefix := startExchange(t, endpoint)
	c := startComponent(t, mesh.Options{})
	must(c.Serve(prefix+"calls", doubleValue, nil))
	got, _ := collectMessages[int](c, prefix+"news", nil)
	client, p := must(c.NewClient[int, int](prefix+"calls", nil)), must(c.NewPublisher[int](prefix+"news", nil))
	testbed.RequireNoError(t, b.Close())
	startExchange(t, endpoint)
	waitForSubscription(t, p, got)
	testbed.WaitUntil(t, "a call succeeds", func() bool { return <-startCall(t, client) == nil })
}

// The exchange would reject a message that preceded the login, after Publish had returned nil.
func TestBlockedPublishWaitsForLoginAfterReconnect(t *testing.T) {
	path := testbed.NewShortTempDir(t) + "/s"
	expectVerb := func(broker *zmtp.Socket, verb string) zmtp.Message {
		ctx, cancel := context.WithTimeout(t.Context(), testbed.DefaultTimeout)
		defer cancel()
		m, err := broker.Recv(ctx)
		testbed.RequireNoError(t, err)
		if string(m[1]) != verb {
			t.Fatalf("the exchange received %s; expected %s", m[1], verb)
		}
		return m
	}
	// startStubExchange receives a login. sendLoginOK sends the response.
	startStubExchange := func() (broker *zmtp.Socket, sendLoginOK func()) {
		broker = newPlainSocket(t, zmtp.Router, zmtp.Options{HighWater: 1})
		must(broker.Bind("ipc://" + path))
		expectVerb(broker, "LOGIN")
		checkSendRequest := expectVerb(broker, "MAY")
		return broker, func() {
			testbed.RequireNoError(t, broker.Send(t.Context(), checkSendRequest[0], []byte("OK"), checkSendRequest[2]))
		}
	}
	c, blocked := startComponent(t, mesh.Options{}), make(chan error, 1)
	go func() {
		p, err := c.NewPublisher[[]byte]("exchange://"+path+"/t", &mesh.PortOptions{Codec: mesh.Raw{}, Timeout: -1, Socket: zmtp.Options{HighWater: 1}})
		body := make([]byte, 64<<10)
		for err == nil {
			ctx, cancel := context.WithTimeout(t.Context(), shortTimeout)
			err = p.Publish(ctx, body)
			cancel()
		}
		blocked <- err
		for p != nil && t.Context().Err() == nil {
			_ = p.Publish(t.Context(), body) // it fails when the test ends
		}
	}()
	first, sendLoginOK := startStubExchange()
	sendLoginOK()
	assertErrorIs(t, testbed.Receive(t, blocked, "a Publish that reaches the high-water mark"), zmtp.ErrFull)
	testbed.RequireNoError(t, first.Close())

	second, sendLoginOK := startStubExchange()
	ctx, cancel := context.WithTimeout(t.Context(), shortTimeout)
	defer cancel()
	_, err := second.Recv(ctx) // the timeout is the assertion: nothing may be sent before the OK
	assertErrorIs(t, err, context.DeadlineExceeded)
	sendLoginOK()
	expectVerb(second, "PUBLISH")
}

func TestLateReplyFromPairDoesNotFailItsOwnCall(t *testing.T) {
	_, prefix := startExchange(t, ephemeralAddress)
	handlerStarted, latches := make(chan bool, 2), [2]*testbed.Latch{testbed.NewLatch(t), testbed.NewLatch(t)}
	var pair [2]*mesh.Client[int, int]
	for i, latch := range latches {
		pair[i] = must(startComponent(t, mesh.Options{}).NewPair(prefix+"t", func(ctx context.Context, m mesh.Message[int]) (int, error) {
			if m.Value == 1 {
				handlerStarted <- true
				latch.Wait()
			}
			return doubleValue(ctx, m)
		}, nil))
	}
	// The broker's first call and the second member's have the same call ID.
	ctx, cancel := context.WithCancel(t.Context())
	go func() { <-handlerStarted; cancel() }()
	_, err := pair[0].Call(ctx, 1)
	assertErrorIs(t, err, context.Canceled)
	done := startCall(t, pair[1])
	testbed.Receive(t, handlerStarted, "the second member's call")
	latches[1].Open()
	assertDoubleCall(t, pair[0], 2) // this is ordered after the late reply and the broker's ERROR for it
	assertDoubleCall(t, pair[0], 3)
	latches[0].Open()
	testbed.RequireNoError(t, <-done)
}

func TestExchangeDeliversMessageOfMaxSize(t *testing.T) {
	_, prefix := startExchange(t, ephemeralAddress)
	// Timeouts are disabled, because the race detector makes each copy of 16 MiB slow.
	c, rawOpts := startComponent(t, mesh.Options{ID: "c"}), &mesh.PortOptions{Codec: mesh.Raw{}, Timeout: -1}
	const maxBodyBytes = 16<<20 - 20 // the envelope has 20 bytes
	got, _ := collectMessages[[]byte](c, prefix+"t", rawOpts)
	_, err := must(c.NewClient[[]byte, []byte](prefix+"t", rawOpts)).Call(t.Context(), make([]byte, maxBodyBytes+1))
	assertErrorContains(t, err, "MaxMessageSize")
	testbed.RequireNoError(t, must(c.NewPublisher[[]byte](prefix+"t", rawOpts)).Publish(t.Context(), make([]byte, maxBodyBytes)))
	if m := <-got; len(m.Value) != maxBodyBytes {
		t.Fatalf("received %d bytes; expected %d", len(m.Value), maxBodyBytes)
	}
}

func TestPublishRejectsMessageAboveExchangeLimit(t *testing.T) {
	_, prefix := startExchange(t, ephemeralAddress)
	publisher := must(startComponent(t, mesh.Options{}).NewPublisher[[]byte](prefix+"t", &mesh.PortOptions{Codec: mesh.Raw{}}))
	assertErrorContains(t, publisher.Publish(t.Context(), make([]byte, 16<<20)), "MaxMessageSize")
}

// The client in docs/exchange.md runs first. Then testdata/faults.py uses its functions to send invalid requests.
func TestDocumentedPythonClient(t *testing.T) {
	_, prefix := startExchange(t, ephemeralAddress)
	c := startComponent(t, mesh.Options{})
	must(c.Serve(prefix+"double", doubleValue, nil))
	p := must(c.NewPublisher[int](prefix+"news", nil))
	c.Every(shortTimeout/10, func(ctx context.Context) { _ = p.Publish(ctx, 7) })
	_, client, _ := strings.Cut(string(must(os.ReadFile("../docs/exchange.md"))), "```python\n")
	client, _, _ = strings.Cut(client, "```")
	script := client + string(must(os.ReadFile("testdata/faults.py")))
	python := testbed.StartProcess(t, exec.Command(testbed.RequireZeroMQPython(t), "-c", script, "tcp"+prefix[len("exchange"):len(prefix)-1], "ann", "secret"))
	testbed.Receive(t, python.Done, "Python's exit")
	if got := python.Output.String(); python.Err != nil || got != "42\nann says 7\nthe broker still serves\n" {
		t.Fatal(got, python.Err)
	}
}
