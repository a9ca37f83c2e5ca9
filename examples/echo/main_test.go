package main

import (
	"net"
	"os/exec"
	"testing"

	"github.com/baton/baton/internal/testbed"
)

func TestEchoReturnsInputAndPrintsStatistics(t *testing.T) {
	echo := testbed.StartProcess(t, exec.Command(testbed.BuildProgram(t), "-addr", "127.0.0.1:0", "-every", "5ms"))
	addr, err := net.ResolveTCPAddr("tcp", echo.Output.WaitForMatch(t, `listening on (\S+)\n`))
	testbed.RequireNoError(t, err)
	c := testbed.Dial(t, addr)
	testbed.Send(t, c, "hello")
	testbed.Expect(t, c, "hello")
	echo.Output.WaitForText(t, "5 bytes echoed, 2 descriptors")
}
