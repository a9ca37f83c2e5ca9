package main

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/baton/baton/internal/testbed"
)

const pythonClient = `
import sys, zmq
socket = zmq.Context().socket(zmq.REQ)
socket.connect(sys.argv[1])
for request in sys.argv[2:]:
    socket.send_string(request)
    print(*socket.recv_multipart())
`

func TestBrokerServesClientAndREQSocket(t *testing.T) {
	program := testbed.BuildProgram(t)
	broker := testbed.StartProcess(t, exec.Command(program, "broker", "-front", "tcp://127.0.0.1:0", "-back", "tcp://127.0.0.1:0"))
	frontend := broker.Output.WaitForMatch(t, `front (\S+) back`)
	testbed.StartProcess(t, exec.Command(program, "worker", "-connect", broker.Output.WaitForMatch(t, `back (\S+)\n`)))
	testbed.StartProcess(t, exec.Command(program, "client", "-connect", frontend, "1", "5")).Output.WaitForText(t, "mean 3, stdev 2\n")

	python := testbed.StartProcess(t, exec.Command(testbed.RequireZeroMQPython(t), "-c", pythonClient, frontend,
		`{"values":[]}`, `{"values":[null]}`, `invalid`, `{"values":[1000000001,1000000003]}`, `{"values":[-1e300,1e300]}`))
	testbed.Receive(t, python.Done, "Python's exit")
	if got := python.Output.String(); strings.Count(got, `b'{"error":`) != 3 ||
		!strings.HasSuffix(got, `b'{"mean":1000000002,"stdev":1}'`+"\n"+`b'{"mean":0,"stdev":1e+300}'`+"\n") {
		t.Fatalf("expected three error replies and then two results, got:\n%s", got)
	}
}
