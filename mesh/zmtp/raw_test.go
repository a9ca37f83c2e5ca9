package zmtp_test

import (
	"encoding/binary"
	"net"
	"strings"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh/zmtp"
)

// These functions reimplement the wire format, so that the codec is not checked against itself.

const flagMore, flagCommand = 1, 4

func encodeGreeting(minor byte, mechanism string) string {
	return (string([]byte{0xff, 0, 0, 0, 0, 0, 0, 0, 0, 0x7f, 3, minor}) + mechanism + strings.Repeat("\x00", 52))[:64]
}

func encodeLongHeader(flags byte, size uint64) string {
	return string(binary.BigEndian.AppendUint64([]byte{flags | 2}, size))
}

func encodeFrame(flags byte, body string) string {
	if len(body) > 255 {
		return encodeLongHeader(flags, uint64(len(body))) + body
	}
	return string([]byte{flags}) + encodeShortString(body)
}

func encodeShortString(text string) string { return string([]byte{byte(len(text))}) + text }
func encodeCommand(name, data string) string {
	return encodeFrame(flagCommand, encodeShortString(name)+data)
}
func encodeProperty(name, value string) string {
	return encodeShortString(name) + "\x00\x00\x00" + encodeShortString(value)
}
func encodeReady(kind zmtp.Type) string {
	return encodeCommand("READY", encodeProperty("Socket-Type", string(kind)))
}

func dialEndpoint(t *testing.T, endpoint string) testbed.Conn {
	t.Helper()
	scheme, text, _ := strings.Cut(endpoint, "://")
	if scheme == "ipc" {
		return testbed.Dial(t, &net.UnixAddr{Net: "unix", Name: text})
	}
	addr, err := net.ResolveTCPAddr("tcp", text)
	testbed.RequireNoError(t, err)
	return testbed.Dial(t, addr)
}

// connectRawPeer completes a handshake with s, which has the type localType, on a new endpoint.
func connectRawPeer(t *testing.T, s *zmtp.Socket, localType, remoteType zmtp.Type, minor byte) testbed.Conn {
	t.Helper()
	c, metadata, before := dialEndpoint(t, bindSocket(t, s, newEndpoint(t, "ipc"))), encodeProperty("Socket-Type", string(localType)), s.Stats().Peers
	if localType == zmtp.Req || localType == zmtp.Dealer || localType == zmtp.Router {
		metadata += encodeProperty("Identity", "")
	}
	testbed.Send(t, c, encodeGreeting(minor, "NULL")+encodeReady(remoteType))
	testbed.Expect(t, c, encodeGreeting(1, "NULL")+encodeCommand("READY", metadata))
	waitForPeerCount(t, s, before+1)
	return c
}

// syncWithPing returns once all input from c is handled, and requires that the socket sent nothing else.
func syncWithPing(t *testing.T, c testbed.Conn) {
	t.Helper()
	testbed.Send(t, c, encodeCommand("PING", "\x00\x00sync"))
	testbed.Expect(t, c, encodeCommand("PONG", "sync"))
}
