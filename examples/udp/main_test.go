package main

import (
	"encoding/binary"
	"net"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
)

func TestServerReportsTimeAndIgnoresMalformedRequests(t *testing.T) {
	server := testbed.StartProcess(t, exec.Command(testbed.BuildProgram(t), "-addr", "127.0.0.1:0"))
	c, err := net.Dial("udp", server.Output.WaitForMatch(t, `listening on (\S+)\n`))
	testbed.RequireNoError(t, err)
	defer c.Close()
	testbed.RequireNoError(t, c.SetDeadline(time.Now().Add(testbed.DefaultTimeout)))
	newRequest := func(first byte, nonce string) []byte {
		return append(append([]byte{first}, make([]byte, 39)...), nonce...)
	}
	for _, malformed := range [][]byte{
		{}, newRequest(0x23, "short"), newRequest(0x23, "too long!"), newRequest(0x24, "a server"), newRequest(0x03, "version0"),
	} {
		_, err := c.Write(malformed)
		testbed.RequireNoError(t, err)
	}
	before := time.Now()
	testbed.Send(t, c, newRequest(0x23, "12345678"))
	reply := make([]byte, 100)
	n, err := c.Read(reply)
	if n != 48 || reply[0] != 0x24 || string(reply[24:32]) != "12345678" {
		t.Fatalf("reply = %q, %v; expected 48 bytes in server mode with the request's timestamp", reply[:n], err)
	}
	seconds, fraction := binary.BigEndian.Uint32(reply[40:])-2208988800, binary.BigEndian.Uint32(reply[44:])
	if transmitTime := time.Unix(int64(seconds), int64(fraction)*1e9>>32); transmitTime.Before(before.Add(-time.Microsecond)) || transmitTime.After(time.Now()) {
		t.Errorf("transmit time = %v, expected a time between %v and now", transmitTime, before)
	}

	testbed.RequireNoError(t, server.Signal(os.Interrupt))
	testbed.Receive(t, server.Done, "the process to exit")
	testbed.RequireNoError(t, server.Err)
	// Any other reply was sent before the server exited, so it has already arrived.
	testbed.RequireNoError(t, c.SetDeadline(time.Now().Add(20*time.Millisecond)))
	if n, err := c.Read(reply); err == nil {
		t.Errorf("a malformed request received the reply %q", reply[:n])
	}
}
