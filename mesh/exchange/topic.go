package exchange

import (
	"cmp"
	"slices"

	"github.com/baton/baton/mesh/internal/callrouter"
	"github.com/baton/baton/mesh/internal/exchangewire"
)

// A topic has the kind that its first member requested, and is deleted when its last member leaves.
type topic struct {
	name, kind string
	members    []member // guarded by Broker.mu; its elements are never overwritten, so a copy of the slice needs no lock
	router     *callrouter.Router[*client]
}

type member struct {
	*client
	tag string
}

var noMemberError = protocolError{exchangewire.CodeAbsent, "the topic has no member that can receive the message"}

func (t *topic) newKindConflictError() protocolError {
	return newProtocolError(exchangewire.CodeConflict, "the topic %q is of the kind %s", t.name, t.kind)
}

func (c *client) handleJoin(id, topicName []byte, kind string, tag []byte) protocolError {
	b := c.broker
	switch failure := cmp.Or(checkTopicName(topicName), checkNoWildcard(topicName)); {
	case failure.isError():
		return failure
	case kind != exchangewire.KindFanout && kind != exchangewire.KindWorkers && kind != exchangewire.KindExclusive:
		return newProtocolError(exchangewire.CodeMalformed, "the kind %.40q is not fanout, workers or exclusive", kind)
	case len(tag) > maxNameBytes:
		return newProtocolError(exchangewire.CodeMalformed, "the tag has %d bytes, and the limit is %d", len(tag), maxNameBytes)
	case !c.rights.canReceive(topicName) || kind == exchangewire.KindExclusive && !c.rights.canSend(topicName):
		return newProtocolError(exchangewire.CodeDenied, "user %q has no permission to join the topic %q", c.username, topicName)
	case c.joinedTopics[string(topicName)] != nil:
		return newProtocolError(exchangewire.CodeConflict, "this connection has already joined the topic %q", topicName)
	case len(c.joinedTopics) >= b.opts.MaxTopics:
		return newProtocolError(exchangewire.CodeBusy, "this connection has reached the exchange's MaxTopics of %d", b.opts.MaxTopics)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	t := b.topics[string(topicName)]
	switch {
	case t == nil:
		t = &topic{name: string(topicName), kind: kind, router: callrouter.New(topicTransport{}, 0, &b.callSequence)}
		b.topics[t.name] = t
	case t.kind != kind:
		return t.newKindConflictError()
	case kind == exchangewire.KindExclusive && len(t.members) == 2:
		return newProtocolError(exchangewire.CodeConflict, "the exclusive topic %q already has two members", topicName)
	}
	// OK is sent before c becomes a recipient, or c could mistake a message from the topic for the response.
	c.sendOK(id)
	t.members = append(t.members, member{c, string(tag)})
	c.joinedTopics[t.name] = t
	if kind != exchangewire.KindFanout {
		t.router.AddWorker(c.peer)
	}
	return protocolError{}
}

func (c *client) leaveTopic(t *topic) {
	b := c.broker
	delete(c.joinedTopics, t.name)
	b.mu.Lock()
	t.members = slices.DeleteFunc(slices.Clone(t.members), func(m member) bool { return m.client == c })
	isEmpty := len(t.members) == 0
	if isEmpty {
		delete(b.topics, t.name)
	}
	b.mu.Unlock()
	t.router.FailWorker(c.peer)
	if isEmpty {
		t.router.Close()
	}
}

// resolveDestination checks that c may send envelope and body to topicName, and returns that
// topic and a snapshot of its members. The topic is nil if it has no members.
func (c *client) resolveDestination(topicName, envelope, body []byte) (t *topic, members []member, failure protocolError) {
	failure = cmp.Or(c.checkSendPermission(topicName), c.broker.checkMessageSize(envelope, body))
	if failure.isError() {
		return nil, nil, failure
	}
	c.broker.mu.RLock()
	t = c.broker.topics[string(topicName)]
	if t != nil {
		members = t.members
	}
	c.broker.mu.RUnlock()
	if t != nil && t.kind == exchangewire.KindExclusive && c.joinedTopics[t.name] != t {
		failure = newProtocolError(exchangewire.CodeDenied, "only its two members may send to the exclusive topic %q", t.name)
	}
	return t, members, failure
}

func (c *client) handlePublish(topicName, tag, envelope, body []byte) protocolError {
	t, members, failure := c.resolveDestination(topicName, envelope, body)
	switch {
	case failure.isError():
		return failure
	case t == nil:
	case t.kind == exchangewire.KindWorkers:
		return t.newKindConflictError()
	case t.kind == exchangewire.KindExclusive && len(members) < 2:
		return noMemberError
	}
	c.broker.publishCount.Add(1)
	frames := [...][]byte{exchangewire.VerbFrames.Message, topicName, c.username, envelope, body}
	for _, m := range members {
		if (len(tag) == 0 || m.tag == string(tag)) && (m.client != c || t.kind == exchangewire.KindFanout) {
			_ = m.sendFrames(frames[:]...) // sendFrames counts a drop
		}
	}
	return protocolError{}
}
