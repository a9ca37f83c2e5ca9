package lifecycle_test

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/net/lifecycle"
	"github.com/baton/baton/thriftsrv"
	"github.com/baton/baton/uwsgi"
)

const configVariable = "LIFECYCLE_TEST_CONFIG"

type protocol int

const (
	batonHTTP  protocol = iota
	batonHTTP2          // beside HTTP/1.1
	batonUWSGI
	batonThrift
	standardHTTP
	noServer
	unresponsiveProtocol // its Shutdown ignores its context, and its Serve never returns
)

// A config is the configuration of the test binary when it runs as a child.
type config struct {
	Protocol                                 protocol
	Addr, PIDFile                            string
	DrainTimeout, DrainDelay, RestartTimeout time.Duration
	SocketMode                               fs.FileMode
	RestartSignal                            syscall.Signal
	UnsetWatchdog                            bool // as sd_watchdog_enabled(3) does on request
	HandleHangup                             bool
	MaxConns                                 int
	NotifyContext, RunTwice, BlockInOnStop   bool
	SetHTTP                                  bool
	CertPEM, KeyPEM                          []byte // for batonHTTP2 and standardHTTP
}

// A startupFault is a failure injected into the next process to start, which reads it from faultFile.
type startupFault string

const (
	faultFile = "fault"

	faultNone           startupFault = ""
	faultExit           startupFault = "exits"
	faultStall          startupFault = "stalls" // until SIGUSR1
	faultServeError     startupFault = "cannot serve"
	faultNeverReady     startupFault = "never ready" // its servers start, and then it fails
	faultLateServeError startupFault = "fails late"  // one server fails at SIGUSR1, before it has accepted
)

func TestMain(m *testing.M) {
	text := os.Getenv(configVariable)
	if text == "" {
		m.Run()
		return
	}
	go func() {
		// Every generation exits when this pipe closes, even if the test is killed.
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	var c config
	if err := json.Unmarshal([]byte(text), &c); err != nil {
		log.Fatal(err)
	}
	// Programs read these before they call Run.
	printEvent(fmt.Sprintf("WATCHDOG_USEC=%s WATCHDOG_PID=%s SYSTEMD_EXEC_PID=%s.", os.Getenv("WATCHDOG_USEC"), os.Getenv("WATCHDOG_PID"), os.Getenv("SYSTEMD_EXEC_PID")))
	if c.UnsetWatchdog {
		_, _ = os.Unsetenv("WATCHDOG_USEC"), os.Unsetenv("WATCHDOG_PID") // neither fails on unix
	}
	printEvent(fmt.Sprint("returned ", c.run()))
}

func printEvent(event string) { fmt.Printf("[%d] %s\n", os.Getpid(), event) }

func waitForSIGUSR1() {
	resume := make(chan os.Signal, 1)
	signal.Notify(resume, syscall.SIGUSR1)
	printEvent("stalled")
	<-resume
}

func (c config) run() error {
	endpoints := []lifecycle.Endpoint{c.newEndpoint()}
	switch text, _ := os.ReadFile(faultFile); startupFault(text) {
	case faultExit:
		os.Exit(3)
	case faultStall:
		waitForSIGUSR1()
	case faultLateServeError:
		endpoints = append(endpoints, lifecycle.Endpoint{Addr: "127.0.0.1:0", Server: lateFailingServer{new(http.Server)}})
	case faultServeError:
		endpoints = append(endpoints, lifecycle.Endpoint{Addr: "127.0.0.1:0", Server: &uwsgi.Server{TrustedProxies: []string{"invalid proxy"}}})
	case faultNeverReady:
		// Writing the pid file is the first step after the servers are ready, and this makes it fail.
		c.PIDFile = "missing/pid"
	case faultNone:
	}
	ctx := context.Background()
	if c.NotifyContext {
		var stop context.CancelFunc
		ctx, stop = signal.NotifyContext(ctx, syscall.SIGTERM)
		defer stop()
	}
	if c.HandleHangup {
		hangup, stop := signal.NotifyContext(context.Background(), syscall.SIGHUP)
		defer stop()
		context.AfterFunc(hangup, func() { printEvent("received SIGHUP") })
	}
	if c.RunTwice {
		_ = lifecycle.Run(ctx, nil)
	}
	return lifecycle.Run(ctx, &lifecycle.Options{
		DrainTimeout: c.DrainTimeout, DrainDelay: c.DrainDelay, RestartTimeout: c.RestartTimeout,
		RestartSignal: c.RestartSignal, PIDFile: c.PIDFile, OnStop: func() {
			printEvent("OnStop")
			if c.BlockInOnStop {
				select {}
			}
		},
	}, endpoints...)
}

func (c config) newEndpoint() lifecycle.Endpoint {
	mux := http.NewServeMux()
	mux.HandleFunc("/", echoWithPID)
	mux.HandleFunc("/hold", func(w http.ResponseWriter, r *http.Request) {
		printEvent("handler started")
		<-uwsgi.Draining(r.Context())
		printEvent("draining")
		echoWithPID(w, r)
	})
	mux.HandleFunc("/stream", func(w http.ResponseWriter, _ *http.Request) {
		w.(http.Flusher).Flush()
		printEvent("handler blocked")
		select {}
	})
	mux.HandleFunc("/hijack", func(w http.ResponseWriter, _ *http.Request) {
		if conn, _, err := w.(http.Hijacker).Hijack(); err == nil {
			printEvent("handler blocked")
			_, _ = io.Copy(io.Discard, conn)
		}
	})
	mux.HandleFunc("/environment", func(http.ResponseWriter, *http.Request) {
		variables := slices.DeleteFunc(os.Environ(), func(variable string) bool {
			return !strings.HasPrefix(variable, "LISTEN_") && !strings.HasPrefix(variable, "TABLEFLIP_")
		})
		printEvent(fmt.Sprintf("variables: %q.", variables))
	})
	server := &uwsgi.Server{Handler: uwsgi.HTTP(mux), SocketMode: c.SocketMode, MaxConns: c.MaxConns}
	e := lifecycle.Endpoint{Addr: c.Addr, HTTP: c.SetHTTP}
	switch c.Protocol {
	case batonHTTP:
		e.Server, e.HTTP = server, true
	case batonHTTP2:
		server.Protocols, server.TLSConfig = testbed.NewAllProtocols(), c.newTLSConfig()
		e.Server, e.HTTP = server, true
	case batonUWSGI:
		e.Server = server
	case batonThrift:
		e.Server = &thriftsrv.Server{Processor: pidProcessor{thrift.NewTMultiplexedProcessor()}, SocketMode: c.SocketMode}
	case standardHTTP:
		e.Server = &http.Server{Handler: mux, TLSConfig: c.newTLSConfig()}
	case unresponsiveProtocol:
		e.Server = unresponsiveServer{}
	case noServer:
	}
	return e
}

// newTLSConfig returns nil if c has no certificate.
func (c config) newTLSConfig() *tls.Config {
	pair, err := tls.X509KeyPair(c.CertPEM, c.KeyPEM)
	if err != nil {
		return nil
	}
	return &tls.Config{Certificates: []tls.Certificate{pair}}
}

type lateFailingServer struct{ *http.Server }

func (lateFailingServer) Serve(net.Listener) error {
	waitForSIGUSR1()
	return errors.New("injected Serve error")
}

type unresponsiveServer struct{}

func (unresponsiveServer) Serve(l net.Listener) error     { _, _ = l.Accept(); select {} }
func (unresponsiveServer) Shutdown(context.Context) error { printEvent("draining"); select {} }
func (unresponsiveServer) Close() error                   { printEvent("closed"); return nil }

// echoWithPID answers with the process's id and the body.
func echoWithPID(w http.ResponseWriter, r *http.Request) {
	if body, err := io.ReadAll(r.Body); err == nil {
		fmt.Fprintf(w, "%d %s", os.Getpid(), body)
	}
}

// A pidProcessor answers any call with the process's id.
type pidProcessor struct{ thrift.TProcessor }

func (pidProcessor) Process(ctx context.Context, in, out thrift.TProtocol) (bool, thrift.TException) {
	name, _, id, err := in.ReadMessageBegin(ctx)
	err = errors.Join(err, in.Skip(ctx, thrift.STRUCT), in.ReadMessageEnd(ctx),
		out.WriteMessageBegin(ctx, name, thrift.REPLY, id),
		out.WriteFieldBegin(ctx, "", thrift.I64, 0), out.WriteI64(ctx, int64(os.Getpid())), out.WriteFieldStop(ctx),
		out.WriteMessageEnd(ctx), out.Flush(ctx))
	return err == nil, thrift.WrapTException(err)
}
