package main

import (
	"bytes"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
)

// A fixture is a running proxy and its upstream listener.
type fixture struct {
	*testbed.Process
	addr     net.Addr
	upstream net.Listener
}

func startProxy(t *testing.T, program string) fixture {
	t.Helper()
	l := testbed.Listen(t, "tcp")
	p := testbed.StartProcess(t, exec.Command(program, "-addr", "127.0.0.1:0", "-to", l.Addr().String()))
	addr, err := net.ResolveTCPAddr("tcp", p.Output.WaitForMatch(t, `listening on (\S+)\n`))
	testbed.RequireNoError(t, err)
	return fixture{p, addr, l}
}

func (f fixture) connect(t *testing.T) (client, server testbed.Conn) {
	t.Helper()
	client = testbed.Dial(t, f.addr)
	server = testbed.Accept(t, f.upstream)
	testbed.Send(t, server, "hello")
	testbed.Expect(t, client, "hello")
	return client, server
}

func TestProxy(t *testing.T) {
	program := testbed.BuildProgram(t)
	for name, test := range map[string]func(t *testing.T, a, b testbed.Conn){
		"propagates a half-close": testHalfClose, "propagates a reset": testReset, "applies back-pressure": testBackPressure,
	} {
		t.Run(name, func(t *testing.T) {
			f := startProxy(t, program)
			client, server := f.connect(t)
			test(t, client, server)
			client, server = f.connect(t)
			test(t, server, client)
		})
	}
	t.Run("resets the client if the upstream dial fails", func(t *testing.T) {
		f := startProxy(t, program)
		testbed.RequireNoError(t, f.upstream.Close())
		// The reset may arrive before Dial returns.
		if c, err := net.Dial("tcp", f.addr.String()); !errors.Is(err, syscall.ECONNRESET) {
			testbed.RequireNoError(t, err)
			defer c.Close()
			testbed.RequireNoError(t, c.SetDeadline(time.Now().Add(testbed.DefaultTimeout)))
			testbed.ExpectReset(t, c)
		}
		f.Output.WaitForText(t, "refused")
	})
	t.Run("has no goroutine for an idle pair", func(t *testing.T) {
		f := startProxy(t, program)
		for range 100 {
			f.connect(t)
		}
		testbed.RequireNoError(t, f.Signal(syscall.SIGQUIT))
		testbed.Receive(t, f.Done, "the goroutine dump")
		if n := strings.Count(f.Output.String(), "\ngoroutine ") - strings.Count(f.Output.String(), "[GC worker"); n <= 0 || n >= 50 {
			t.Errorf("%d goroutines for 100 pairs, expected 1 to 49", n)
		}
	})
	t.Run("resets its pairs when interrupted", func(t *testing.T) {
		f := startProxy(t, program)
		client, server := f.connect(t)
		testbed.RequireNoError(t, f.Signal(os.Interrupt))
		testbed.Receive(t, f.Done, "the process to exit")
		testbed.RequireNoError(t, f.Err)
		testbed.ExpectReset(t, client)
		testbed.ExpectReset(t, server)
	})
}

func testHalfClose(t *testing.T, a, b testbed.Conn) {
	testbed.Send(t, a, "request")
	testbed.RequireNoError(t, a.CloseWrite())
	testbed.Expect(t, b, "request")
	testbed.ExpectEOF(t, b)
	response, sent := testbed.NewPayload(1, 8<<20), make(chan error, 1)
	go func() {
		// Hide WriteTo, so that Copy writes in chunks and each write has its own deadline.
		_, err := io.Copy(b, struct{ io.Reader }{bytes.NewReader(response)})
		sent <- errors.Join(err, b.Close())
	}()
	testbed.Expect(t, a, response)
	testbed.ExpectEOF(t, a)
	testbed.RequireNoError(t, <-sent)
}

func testReset(t *testing.T, a, b testbed.Conn) {
	testbed.RequireNoError(t, errors.Join(testbed.GetTCPConn(a).SetLinger(0), a.Close()))
	testbed.ExpectReset(t, b)
}

func testBackPressure(t *testing.T, a, b testbed.Conn) {
	chunk, chunkCount := testbed.NewPayload(1, 1<<20), 0
	for ; chunkCount < 256; chunkCount++ {
		// A blocked write is observable only as a timeout. A spurious timeout cannot fail the test.
		testbed.RequireNoError(t, a.SetWriteDeadline(time.Now().Add(100*time.Millisecond)))
		if n, err := a.Write(chunk); errors.Is(err, os.ErrDeadlineExceeded) {
			for range chunkCount {
				testbed.Expect(t, b, chunk)
			}
			testbed.Expect(t, b, chunk[:n])
			return
		}
	}
	t.Fatal("the proxy accepted 256 MiB for a peer that is not reading")
}
