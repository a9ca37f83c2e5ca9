package zmtp

import (
	"errors"
	"fmt"
)

// errBatchFull defers the remaining input, since small frames use many times their wire size in the inbox.
var errBatchFull = errors.New("the read batch is full")

// consumeInput handles the complete commands and messages in input. errIncomplete and errBatchFull are its
// normal results.
func (p *Peer) consumeInput(input []byte) (consumed int, err error) {
	if p.stage == stageGreeting {
		consumed, err = p.handleGreeting(input)
		if err != nil {
			return 0, err
		}
	}
	defer p.decoder.releaseInput()
	defer p.flushBatch()
	for err == nil {
		if p.in.batchBytes >= maxUnreadBytes && consumed < len(input) {
			return consumed, errBatchFull
		}
		var n int
		n, err = p.decoder.decode(input[consumed:], int(p.maxMessageBytes.Load()))
		if err != nil {
			break
		}
		consumed, p.pingTTL = consumed+n, 0
		batch := uint32(batchSingle)
		if consumed < len(input) || consumed > n {
			batch = batchMultiple
		}
		if p.socket.lastReadBatch.Load() < batch {
			p.socket.lastReadBatch.Store(batch)
		}
		for i := 0; i < len(p.decoder.commands) && err == nil; i++ {
			err = p.handleCommand(p.decoder.commands[i])
		}
		if err == nil && len(p.decoder.message) > 0 {
			p.pingTTL = 0 // the message's last frame arrived after any ping
			err = p.handleMessage(p.decoder.message)
		}
	}
	return consumed, err
}

// handleCommand ignores an unknown command, as the protocol requires.
func (p *Peer) handleCommand(command []byte) error {
	name, data, err := parseCommand(command)
	switch {
	case err != nil:
		return err
	case p.stage != stageOpen:
		return p.handleHandshakeCommand(name, data)
	case name == "PING":
		return p.handlePing(data)
	case name == "ERROR":
		reason, _, _ := cutShortString(data)
		return fmt.Errorf("the peer reported the error %q", reason)
	case (name == "SUBSCRIBE" || name == "CANCEL") && p.socket.socketType.isPublisher():
		return p.changeSubscription(data, name == "SUBSCRIBE")
	default:
		return nil
	}
}

// handleMessage filters, transforms and delivers m according to the socket's type.
func (p *Peer) handleMessage(m Message) error {
	if p.stage != stageOpen {
		return errors.New("a message arrived before the end of the handshake")
	}
	switch s := p.socket; s.socketType {
	case Pub, XPub:
		if prefix, subscribe, ok := parseSubscription(m); ok {
			return p.changeSubscription(prefix, subscribe)
		}
	case Sub:
		if !s.matchesSubscription(m[0]) { // it may have been in transit during Unsubscribe
			return nil
		}
	case Router:
		p.scratch = append(append(p.scratch[:0], p.identity), m...)
		defer clear(p.scratch)
		m = p.scratch
	case Req:
		if len(m) < 2 || len(m[0]) > 0 || !s.acceptReplyFrom(p) {
			return nil
		}
		m = m[1:]
	case Rep:
		if findBodyIndex(m) < 0 {
			return nil
		}
	default:
	}
	p.deliverMessage(m)
	return nil
}

func (p *Peer) deliverMessage(m Message) {
	switch s := p.socket; {
	case !s.socketType.canReceive() || s.inbox.closed.Load():
	case s.opts.Handler != nil:
		p.in.handledCount++
		if s.inbox.updateAndShouldDeliver(m) {
			s.opts.Handler(p, m)
		}
	default:
		p.in.batch, p.in.batchBytes = append(p.in.batch, m.Clone()), p.in.batchBytes+m.memoryBytes()
	}
}
