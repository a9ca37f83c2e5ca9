// Package servers contains the implementations that run in child processes: Baton's and the baselines. Those
// in one table send the same response to the same request.
package servers

import (
	"time"

	"github.com/baton/baton/bench/internal/child"
)

const (
	// Greeting is the body of every small response.
	Greeting = "Hello, world!"
	// UWSGIResponse is a complete response over uwsgi.
	UWSGIResponse = "HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\nContent-Length: 13\r\n\r\n" + Greeting
)

// All maps a name to the function that a child process runs.
var All = addSizedServers(addThriftServers(addAppServers(addServiceServers(addStreamServers(addHTTP2Servers(addHTTP2Clients(addSelfDrivenClients(addLoopCountServers(map[string]child.ServeFunc{
	"slow": serveDualProtocol(newSlowServer),
	"soak": serveDualProtocol(newSoakServer),

	"uwsgi/syscall-only":         newSyscallOnlyUWSGI(false),
	"uwsgi/guarded/syscall-only": newSyscallOnlyUWSGI(true),
	"uwsgi/ring/syscall-only":    serveSyscallOnlyRingUWSGI,
	"uwsgi/gnet":                 serveGnetUWSGI,
	"uwsgi/std":                  newStdUWSGI(doNothing),
	"uwsgi/std/sleep":            newStdUWSGI(sleepMillisecond),
	"uwsgi/std/backend":          newStdUWSGI(callBackend),
	"uwsgi/native":               newNativeUWSGI(doNothing),
	"uwsgi/native/sleep":         newNativeUWSGI(sleepMillisecond),
	"uwsgi/native/backend":       newNativeUWSGI(callBackend),
	"uwsgi/handler":              newHandlerUWSGI(handleHello),
	"uwsgi/handler/done":         newHandlerUWSGI(handleHelloWithTimeout),

	"echo/syscall-only": newSyscallOnlyEpoll(echoInput),
	"echo/baton":        newBatonEcho(0),
	"echo/gnet":         serveGnetEcho,
	"echo/netpoll":      serveNetpollEcho,
	"echo/nbio":         serveNbioEcho,
	"echo/std":          newStdEcho(4 << 10),
	"echo/std/large":    newStdEcho(64 << 10),

	"udp/syscall-only": serveSyscallOnlyUDP,
	"udp/baton":        serveBatonUDP,
	"udp/std":          newStdUDPEcho(false),
	"udp/std/blocking": newStdUDPEcho(true),

	"timers/1000":            newBatonTimers(1000, 0),
	"timers/10000":           newBatonTimers(10_000, 0),
	"timers/100000":          newBatonTimers(100_000, 0),
	"timers/waiting/10000":   newBatonTimers(1000, 10_000),
	"timers/waiting/100000":  newBatonTimers(1000, 100_000),
	"timers/waiting/1000000": newBatonTimers(1000, 1_000_000),
	"timers/runtime/1000":    newRuntimeTimers(1000),
	"timers/runtime/10000":   newRuntimeTimers(10_000),
	"timers/runtime/100000":  newRuntimeTimers(100_000),
})))))))), map[string]func(body []byte) child.ServeFunc{
	"http/syscall-only":                newHTTPFloor(newSyscallOnlyEpoll, newFixedResponder),
	"http/ring/syscall-only":           newHTTPFloor(newSyscallOnlyRing, newFixedResponder),
	"http/pipelined/syscall-only":      newHTTPFloor(newSyscallOnlyEpoll, newPipelinedResponder),
	"http/pipelined/ring/syscall-only": newHTTPFloor(newSyscallOnlyRing, newPipelinedResponder),

	"http/fib":      newFibHTTP,
	"http/hertz":    newHertzHTTP,
	"http/native":   newNativeHTTP,
	"http/handler":  newHandlerHTTP,
	"https/handler": newHandlerHTTPS,
	"http/fasthttp": newFasthttpServer,
	"http/std":      newStdHTTP,

	"client/send":      newSendClient,
	"client/roundtrip": newRoundTripClient(newBatonTransport),
	"client/std":       newRoundTripClient(newStdTransport),
	"client/fasthttp":  newFasthttpClient,
})

// The operations that a handler performs before it responds.
func doNothing()        {}
func sleepMillisecond() { time.Sleep(time.Millisecond) }
