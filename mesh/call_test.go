package mesh_test

import (
	"context"
	"errors"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh"
	"github.com/baton/baton/mesh/zmtp"
)

func TestCallReturnsReplyOrErrorOnEveryRoute(t *testing.T) {
	runForEachRoute(t, "tcp ipc name exchange", func(t *testing.T, address string, newComponent func() *mesh.Component) {
		address = must(newComponent().Serve(address, doubleValue, nil)).Addr()
		client := must(newComponent().NewClient[int, int](address, nil))
		for n, text := range map[int]string{-1: "the value is -1", -2: "panicked"} {
			_, err := client.Call(t.Context(), n)
			if _, isRemote := errors.AsType[*mesh.RemoteError](err); !isRemote {
				t.Fatal(err)
			}
			assertErrorContains(t, err, text)
		}
		_, err := must(newComponent().NewClient[string, int](address, nil)).Call(t.Context(), "seven")
		assertErrorContains(t, err, "cannot decode")
		var callers sync.WaitGroup
		for caller := range 20 {
			callers.Go(func() {
				for i := range 50 {
					assertDoubleCall(t, client, caller*100+i)
				}
			})
		}
		callers.Wait()
	})
}

func TestClientReconnectsAfterServerRestart(t *testing.T) {
	runForEachRoute(t, "ipc name exchange", func(t *testing.T, address string, newComponent func() *mesh.Component) {
		client := must(newComponent().NewClient[int, int](address, &mesh.PortOptions{Retries: 1}))
		for n := range 3 {
			server := newComponent()
			must(server.Serve(address, doubleValue, nil))
			assertDoubleCall(t, client, n)
			testbed.RequireNoError(t, server.Close())
		}
	})
}

func TestCallDistinguishesTimeoutFromEmptyReplyAndHonorsRetries(t *testing.T) {
	var callCount atomic.Int64
	peer := newPlainSocket(t, zmtp.Router, zmtp.Options{Handler: func(from *zmtp.Peer, m zmtp.Message) {
		callCount.Add(1)
		if string(m[3]) == "0" {
			_ = from.Send(m[1], nil, nil)
		}
	}})
	address, c := must(peer.Bind(ephemeralAddress)), startComponent(t, mesh.Options{})
	_, err := must(c.NewClient[int, int](address, nil)).Call(t.Context(), 0)
	assertErrorIs(t, err, mesh.ErrEmptyReply)
	for _, retries := range []int{0, 2} {
		callCount.Store(0)
		client := must(c.NewClient[int, int](address, &mesh.PortOptions{Timeout: shortTimeout, Retries: retries}))
		testbed.WaitUntil(t, "the client connects", func() bool { return client.Stats().Peers == 1 })
		assertErrorIs(t, <-startCall(t, client), mesh.ErrTimeout)
		testbed.RequireNoError(t, client.Close())
		if int(callCount.Load()) != retries+1 {
			t.Fatalf("Retries = %d sent %d calls; expected %d", retries, callCount.Load(), retries+1)
		}
	}
}

func TestCallWithoutServerReturnsErrAbsentNotErrTimeout(t *testing.T) {
	client := must(startComponent(t, mesh.Options{}).NewClient[int, int](ephemeralAddress, &mesh.PortOptions{Timeout: shortTimeout, Reverse: true}))
	if err := <-startCall(t, client); !errors.Is(err, mesh.ErrAbsent) || errors.Is(err, mesh.ErrTimeout) {
		t.Fatalf("the error is %v; expected ErrAbsent and not ErrTimeout", err)
	}
}

func TestCallWithoutServerWrapsConnectError(t *testing.T) {
	c := startComponent(t, mesh.Options{})
	startStubServer := func(text string) string {
		return "tcp://" + testbed.StartStubServer(t, "tcp", func(c testbed.Conn) {
			_, _ = io.WriteString(c, text)
			_, _ = io.Copy(io.Discard, c)
		}).String()
	}
	rejectingServer := must(c.Serve(ephemeralAddress, doubleValue, &mesh.PortOptions{Socket: zmtp.Options{Authenticate: func(_, _ string) bool { return false }}}))
	for cause, address := range map[string]string{
		"no such file": "ipc://" + testbed.NewShortTempDir(t) + "/s", "no ZMTP greeting": startStubServer("HTTP/1.1 400 Bad Request\r\n"),
		"has not finished ZeroMQ's handshake": startStubServer(""), mesh.ErrDenied.Error(): rejectingServer.Addr(),
	} {
		client := must(c.NewClient[int, int](address, &mesh.PortOptions{Timeout: shortTimeout}))
		testbed.WaitUntil(t, "the call error contains "+cause, func() bool {
			err := <-startCall(t, client)
			return errors.Is(err, mesh.ErrAbsent) && strings.Contains(err.Error(), cause)
		})
		testbed.RequireNoError(t, client.Close())
	}
}

func TestPortTLSConfigOverridesComponentTLSConfig(t *testing.T) {
	portCertificate, componentCertificate := testbed.NewCertificate(t), testbed.NewCertificate(t)
	server := must(startComponent(t, mesh.Options{TLSConfig: componentCertificate.Server}).Serve("tls://127.0.0.1:0", doubleValue, &mesh.PortOptions{Socket: zmtp.Options{TLSConfig: portCertificate.Server}}))
	assertDoubleCall(t, must(startComponent(t, mesh.Options{TLSConfig: componentCertificate.Client}).NewClient[int, int](server.Addr(), &mesh.PortOptions{Socket: zmtp.Options{TLSConfig: portCertificate.Client}})), 1)
}

func TestNestedCallSucceedsAndCallCycleTimesOut(t *testing.T) {
	c, selfAddress := startComponent(t, mesh.Options{}), "ipc://"+testbed.NewShortTempDir(t)+"/s"
	other := must(c.NewClient[int, int](must(startComponent(t, mesh.Options{}).Serve(ephemeralAddress, doubleValue, nil)).Addr(), nil))
	selfClient := must(c.NewClient[int, int](selfAddress, &mesh.PortOptions{Timeout: shortTimeout}))
	must(c.Serve(selfAddress, func(ctx context.Context, m mesh.Message[int]) (int, error) {
		if m.Value == 1 {
			return selfClient.Call(ctx, 2)
		}
		return other.Call(ctx, m.Value)
	}, nil))
	client := must(startComponent(t, mesh.Options{}).NewClient[int, int](selfAddress, nil))
	assertDoubleCall(t, client, 21)
	assertErrorContains(t, <-startCall(t, client), "timeout")
}

func TestReplacingWorkersLosesNoCall(t *testing.T) {
	runForEachWorkerRoute(t, func(t *testing.T, frontend, backend string, newComponent func() *mesh.Component) {
		worker := newComponent()
		must(worker.Work(backend, doubleValue, nil))
		client := must(newComponent().NewClient[int, int](frontend, nil))
		assertDoubleCall(t, client, 1)
		var stop atomic.Bool
		var callers sync.WaitGroup
		defer callers.Wait()
		defer stop.Store(true)
		for range 4 {
			callers.Go(func() {
				for n := 0; !stop.Load(); n++ {
					assertDoubleCall(t, client, n)
				}
			})
		}
		for range 10 {
			nextWorker := newComponent()
			port := must(nextWorker.Work(backend, doubleValue, nil))
			testbed.WaitUntil(t, "the new worker receives calls", func() bool { return port.Stats().Received > 10 })
			testbed.RequireNoError(t, worker.Close())
			worker = nextWorker
		}
	})
}

func TestBrokerReportsAbsentAndDisconnectedWorker(t *testing.T) {
	c := startComponent(t, mesh.Options{})
	broker := must(c.NewBroker(ephemeralAddress, ephemeralAddress, &mesh.PortOptions{Timeout: shortTimeout}))
	client := must(c.NewClient[int, int](broker.Addr(), nil))
	assertErrorIs(t, <-startCall(t, client), mesh.ErrAbsent)
	worker := must(zmtp.New(zmtp.Rep, nil))
	testbed.RequireNoError(t, worker.Connect(broker.BackAddr()))
	testbed.WaitUntil(t, "the worker connects", func() bool { return broker.Stats().Peers == 2 })
	done := startCall(t, client)
	must(worker.Recv(t.Context()))
	testbed.RequireNoError(t, worker.Close())
	assertErrorIs(t, <-done, mesh.ErrLost)
}

func TestHandlerErrAbsentBecomesRemoteError(t *testing.T) {
	runForEachWorkerRoute(t, func(t *testing.T, frontend, backend string, newComponent func() *mesh.Component) {
		must(newComponent().Work(backend, func(context.Context, mesh.Message[int]) (int, error) { return 0, mesh.ErrAbsent }, nil))
		err := <-startCall(t, must(newComponent().NewClient[int, int](frontend, nil)))
		if _, isRemote := errors.AsType[*mesh.RemoteError](err); !isRemote {
			t.Fatalf("the error is %v; expected a *RemoteError", err)
		}
	})
}

func TestBrokerForwardsMultipartReply(t *testing.T) {
	c := startComponent(t, mesh.Options{})
	broker := must(c.NewBroker(ephemeralAddress, ephemeralAddress, nil))
	worker := newPlainSocket(t, zmtp.Router, zmtp.Options{Handler: func(from *zmtp.Peer, m zmtp.Message) {
		_ = from.Send(m[1], nil, []byte("2"), []byte("Pears"))
	}})
	testbed.RequireNoError(t, worker.Connect(broker.BackAddr()))
	assertErrorContains(t, <-startCall(t, must(c.NewClient[int, int](broker.Addr(), nil))), "has 2 frames")
	plain := newPlainSocket(t, zmtp.Req, zmtp.Options{})
	testbed.RequireNoError(t, errors.Join(plain.Connect(broker.Addr()), plain.Send(t.Context(), []byte("1"))))
	if reply := must(plain.Recv(t.Context())); len(reply) != 2 || string(reply[1]) != "Pears" {
		t.Fatalf("the broker forwarded %q; expected both frames", reply)
	}
}

func TestMuxRoutesOnActionAndResource(t *testing.T) {
	runForEachRoute(t, "name exchange", func(t *testing.T, address string, newComponent func() *mesh.Component) {
		var mux mesh.Mux[string, string]
		for _, suffix := range []string{"<", "("} {
			mux.Use(func(next mesh.Handler[string, string]) mesh.Handler[string, string] {
				return func(ctx context.Context, m mesh.Message[string]) (string, error) {
					m.Value += suffix
					return next(ctx, m)
				}
			})
		}
		for _, pattern := range []string{"play /albums/{id}", "play /albums/best"} {
			mux.Handle(pattern, func(ctx context.Context, m mesh.Message[string]) (string, error) {
				return m.Value + mesh.PathValue(ctx, "id"), nil
			})
		}
		must(newComponent().Serve(address, mux.Serve, nil))
		client := must(newComponent().NewClient[string, string](address, nil))
		for resource, expected := range map[string]string{"/albums/a b%?": "<(a b%?", "/albums/best": "<("} {
			if got, err := client.Call(mesh.WithResource(t.Context(), "play", resource), ""); got != expected || err != nil {
				t.Errorf("the call for %s returned %q, %v; expected %q", resource, got, err, expected)
			}
		}
		for action, resource := range map[string]string{"burn": "/albums/1", "play": "/albums/../albums/1", "": ""} {
			_, err := client.Call(mesh.WithResource(t.Context(), action, resource), "")
			assertErrorContains(t, err, "no handler")
		}
	})
}

func TestRetryWithoutServerKeepsErrLostOfEarlierAttempt(t *testing.T) {
	_, prefix := startExchange(t, ephemeralAddress)
	worker, latch, handlerStarted := startComponent(t, mesh.Options{}), testbed.NewLatch(t), make(chan bool, 1)
	port := must(worker.Serve(prefix+"t", func(context.Context, mesh.Message[int]) (int, error) {
		handlerStarted <- true
		latch.Wait()
		return 0, nil
	}, &mesh.PortOptions{Socket: zmtp.Options{LingerTimeout: shortTimeout}}))
	done := startCall(t, must(startComponent(t, mesh.Options{}).NewClient[int, int](prefix+"t", &mesh.PortOptions{Retries: 1})))
	testbed.Receive(t, handlerStarted, "the call")
	_ = port.Close()
	if err := <-done; !errors.Is(err, mesh.ErrLost) || errors.Is(err, mesh.ErrAbsent) {
		t.Fatalf("the error is %v; expected ErrLost and not ErrAbsent", err)
	}
}

func TestSentCallDoesNotReturnErrAbsentFromContextCause(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	defer cancel(nil)
	latch := testbed.NewLatch(t)
	defer latch.Open()
	server := must(startComponent(t, mesh.Options{}).Serve(ephemeralAddress, func(context.Context, mesh.Message[int]) (int, error) {
		cancel(mesh.ErrAbsent) // as an errgroup does when another of its calls fails
		latch.Wait()
		return 0, nil
	}, nil))
	_, err := must(startComponent(t, mesh.Options{}).NewClient[int, int](server.Addr(), nil)).Call(ctx, 1)
	if !errors.Is(err, context.Canceled) || errors.Is(err, mesh.ErrAbsent) {
		t.Fatalf("the error is %v; expected context.Canceled and not ErrAbsent", err)
	}
}
