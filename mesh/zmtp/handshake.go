package zmtp

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"strings"
)

// A handshakeStage is the input that a connection expects next. Only the stream's handler changes it.
//
//	NULL:         stageGreeting -> stageReady -> stageOpen
//	PLAIN client: stageGreeting -> stageWelcome -> stageReady -> stageOpen
//	PLAIN server: stageGreeting -> stageHello -> stageInitiate -> stageOpen
type handshakeStage uint8

const (
	stageGreeting handshakeStage = iota
	stageHello
	stageInitiate
	stageWelcome
	stageReady
	stageOpen
)

// The offsets and the size of a greeting.
const (
	signatureEnd    = 9
	majorOffset     = 10
	minorOffset     = 11
	mechanismOffset = 12
	asServerOffset  = 32
	greetingSize    = 64
)

// encodeGreeting returns the complete greeting, which is sent at once because libzmq sends ten bytes and then
// waits.
func encodeGreeting(o *Options) []byte {
	g := make([]byte, greetingSize)
	g[0], g[signatureEnd], g[majorOffset], g[minorOffset] = 0xff, 0x7f, 3, 1
	copy(g[mechanismOffset:], o.mechanism())
	if o.Authenticate != nil {
		g[asServerOffset] = 1
	}
	return g
}

// handleGreeting ignores the padding and the as-server byte, which libzmq sets inconsistently.
func (p *Peer) handleGreeting(input []byte) (consumed int, err error) {
	o := &p.socket.opts
	switch {
	case len(input) > 0 && input[0] != 0xff, len(input) > signatureEnd && input[signatureEnd]&1 == 0:
		return 0, fmt.Errorf("the input %.16q contains no ZMTP greeting", input)
	case len(input) > majorOffset && input[majorOffset] < 3:
		return 0, fmt.Errorf("the peer's ZMTP revision %d is older than 3.0", input[majorOffset])
	case len(input) < greetingSize:
		return 0, errIncomplete
	}
	if remote := bytes.TrimRight(input[mechanismOffset:asServerOffset], "\x00"); string(remote) != o.mechanism() {
		return 0, fmt.Errorf("%w: the peer's security mechanism is %q, and this socket's is %s", ErrDenied, remote, o.mechanism())
	}
	p.supportsZMTP31 = input[majorOffset] > 3 || input[minorOffset] > 0
	switch {
	case o.Authenticate != nil:
		p.stage = stageHello
	case o.mechanism() == "PLAIN":
		p.stage, err = stageWelcome, p.writeCommand("HELLO", appendShortString(appendShortString(nil, o.Username), o.Password))
	case p.connector == nil && p.socket.socketType == Router:
		p.stage, p.readyDeferred = stageReady, true // the peer's identity may still be rejected
	default:
		p.stage, err = stageReady, p.writeCommand("READY", p.encodeMetadata())
	}
	return greetingSize, err
}

// writeCommand bypasses the outbox. It is only for the handshake, during which there is no other writer.
func (p *Peer) writeCommand(name string, data []byte) error {
	return p.stream.TryWrite(encodeCommand(name, data))
}

func parseCommand(body []byte) (name string, data []byte, err error) {
	// libzmq's PLAIN mechanism encodes the length and the E of ERROR as the single byte 0x5E.
	if reason, found := bytes.CutPrefix(body, []byte("^RROR")); found {
		return "ERROR", reason, nil
	}
	text, data, ok := cutShortString(body)
	if !ok {
		return "", nil, errors.New("a command has no name")
	}
	return string(text), data, nil
}

var (
	// errRejected reports an ERROR command, after which the protocol forbids reconnecting.
	errRejected         = errors.New("the peer rejected the handshake")
	errIncompatibleType = errors.New("the socket types do not match")
)

// handleHandshakeCommand advances p.stage, or returns an error for an unexpected command.
func (p *Peer) handleHandshakeCommand(name string, data []byte) error {
	switch {
	case name == "ERROR":
		reason, _, _ := cutShortString(data)
		if p.stage == stageWelcome {
			return fmt.Errorf("%w: %w, with the reason %q", errRejected, ErrDenied, reason)
		}
		return fmt.Errorf("%w, with the reason %q", errRejected, reason)
	case p.stage == stageHello && name == "HELLO":
		return p.authenticate(data)
	case p.stage == stageWelcome && name == "WELCOME":
		p.stage = stageReady
		return p.writeCommand("INITIATE", p.encodeMetadata())
	case p.stage == stageInitiate && name == "INITIATE", p.stage == stageReady && name == "READY":
		err := p.parseMetadata(data)
		if err == nil {
			return p.activate()
		}
		if p.readyDeferred && errors.Is(err, errIncompatibleType) {
			_ = p.writeCommand("READY", p.encodeMetadata()) // lets the peer report the mismatch too
		}
		return err
	default:
		return fmt.Errorf("unexpected command %q in the handshake", name)
	}
}

func (p *Peer) authenticate(hello []byte) error {
	username, rest, hasUsername := cutShortString(hello)
	password, rest, hasPassword := cutShortString(rest)
	if !hasUsername || !hasPassword || len(rest) > 0 {
		return errors.New("the HELLO command is malformed")
	}
	if !p.socket.opts.Authenticate(string(username), string(password)) {
		_ = p.writeCommand("ERROR", appendShortString(nil, "400")) // ZAP's status code for an authentication failure
		return fmt.Errorf("%w for the username %q", ErrDenied, username)
	}
	p.stage, p.username, p.readyDeferred = stageInitiate, string(username), true
	return p.writeCommand("WELCOME", nil)
}

func (p *Peer) encodeMetadata() (data []byte) {
	add := func(name, value string) {
		data = append(binary.BigEndian.AppendUint32(appendShortString(data, name), uint32(len(value))), value...)
	}
	s := p.socket
	add("Socket-Type", string(s.socketType))
	if s.socketType == Req || s.socketType == Dealer || s.socketType == Router {
		add("Identity", s.opts.Identity)
	}
	return data
}

func (p *Peer) parseMetadata(data []byte) error {
	var remote Type
	for len(data) > 0 {
		name, rest, ok := cutShortString(data)
		if !ok || len(name) == 0 || len(rest) < 4 || uint64(binary.BigEndian.Uint32(rest)) > uint64(len(rest)-4) {
			return errors.New("the peer's metadata is malformed")
		}
		end := 4 + int(binary.BigEndian.Uint32(rest))
		switch value := rest[4:end]; {
		case strings.EqualFold(string(name), "Socket-Type"):
			remote = Type(value)
		case strings.EqualFold(string(name), "Identity"):
			if len(value) > math.MaxUint8 {
				return fmt.Errorf("the peer's identity of %d bytes exceeds the limit of %d", len(value), math.MaxUint8)
			}
			p.identity = bytes.Clone(value)
		}
		data = rest[end:]
	}
	if !p.socket.socketType.isCompatible(remote) {
		return fmt.Errorf("%w: the peer's type %.16q is incompatible with %s", errIncompatibleType, remote, p.socket.socketType)
	}
	return nil
}
