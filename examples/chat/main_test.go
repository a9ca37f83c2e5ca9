package main

import (
	"bufio"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/baton/baton/internal/testbed"
)

func TestChatDisconnectsStalledReader(t *testing.T) {
	chat := testbed.StartProcess(t, exec.Command(testbed.BuildProgram(t), "-addr", "127.0.0.1:0", "-behind", "65536"))
	addr, err := net.ResolveTCPAddr("tcp", chat.Output.WaitForMatch(t, `listening on (\S+)\n`))
	testbed.RequireNoError(t, err)
	connectClient := func(name string) testbed.Conn {
		c := testbed.Dial(t, addr)
		testbed.Expect(t, c, "* you are "+name+"\n")
		return c
	}
	stalled, sender, receiver := connectClient("guest1"), connectClient("guest2"), connectClient("guest3")
	testbed.Expect(t, sender, "* guest3 joined\n")
	testbed.Send(t, sender, "one\r\n\x1btwo\nth")
	testbed.Expect(t, receiver, "guest2: one\nguest2: two\n")
	testbed.Send(t, sender, "ree\n")
	testbed.Expect(t, receiver, "guest2: three\n")

	lines := bufio.NewReader(receiver)
	for i, stalledDisconnected := 0, false; !stalledDisconnected; i++ {
		sent := fmt.Sprintln(i, strings.Repeat("x", 4000))
		testbed.Send(t, sender, sent)
		received, err := lines.ReadString('\n')
		stalledDisconnected = received == "* guest1 left\n"
		if stalledDisconnected {
			received, err = lines.ReadString('\n')
		}
		if received != "guest2: "+sent {
			t.Fatalf("line %d = %.30q, %v; expected %.30q", i, received, err, "guest2: "+sent)
		}
	}
	testbed.ExpectReset(t, stalled)
	chat.Output.WaitForText(t, "disconnecting guest1")

	testbed.Send(t, sender, strings.Repeat("x", maxLineBytes))
	testbed.ExpectClosed(t, sender)
	testbed.RequireNoError(t, sender.Close())
	testbed.Expect(t, lines, "* guest2 left\n")

	testbed.RequireNoError(t, chat.Signal(os.Interrupt))
	testbed.ExpectEOF(t, lines)
	testbed.Receive(t, chat.Done, "the process to exit")
	testbed.RequireNoError(t, chat.Err)
}
