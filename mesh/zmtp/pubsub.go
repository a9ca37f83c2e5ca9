package zmtp

import (
	"fmt"
	"iter"
	"slices"
)

// maxPrefixBytes bounds both a subscription's memory and the number of lookups for each message.
const maxPrefixBytes = 1024

// A topicIndex finds the subscriptions that a message matches, with one lookup for each distinct prefix
// length.
type topicIndex struct {
	entries       map[string]*topic
	lengths       []int       // sorted
	countByLength map[int]int // the number of entries with each length
}

type topic struct {
	count int     // number of a Sub's own subscriptions, or of a Pub's subscribers
	peers []*Peer // a Pub's subscribers
}

// add reports whether prefix is new. p is nil for a Sub.
func (x *topicIndex) add(prefix string, p *Peer) (first bool) {
	if x.entries == nil {
		x.entries, x.countByLength = map[string]*topic{}, map[int]int{}
	}
	t := x.entries[prefix]
	first = t == nil
	if first {
		t = new(topic)
		x.entries[prefix] = t
		if i, found := slices.BinarySearch(x.lengths, len(prefix)); !found {
			x.lengths = slices.Insert(x.lengths, i, len(prefix))
		}
		x.countByLength[len(prefix)]++
	}
	t.count++
	if p != nil {
		p.subscriptions[prefix], t.peers = len(t.peers), append(t.peers, p)
	}
	return first
}

// remove reports whether it removed the last subscription to prefix.
func (x *topicIndex) remove(prefix string, p *Peer) (last bool) {
	t := x.entries[prefix]
	if t == nil {
		return false
	}
	if p != nil {
		i := p.subscriptions[prefix]
		t.peers[len(t.peers)-1].subscriptions[prefix] = i
		t.peers = swapRemove(t.peers, i)
		delete(p.subscriptions, prefix)
	}
	t.count--
	if t.count > 0 {
		return false
	}
	delete(x.entries, prefix)
	x.countByLength[len(prefix)]--
	if x.countByLength[len(prefix)] == 0 {
		i, _ := slices.BinarySearch(x.lengths, len(prefix))
		x.lengths = slices.Delete(x.lengths, i, i+1)
	}
	return true
}

func (x *topicIndex) findMatches(frame []byte) iter.Seq[*topic] {
	return func(yield func(*topic) bool) {
		for _, n := range x.lengths {
			if n > len(frame) {
				return
			}
			if t := x.entries[string(frame[:n])]; t != nil && !yield(t) {
				return
			}
		}
	}
}

func (s *Socket) publish(m Message) error {
	d, err := s.beginDelivery(m)
	if err != nil {
		return err
	}
	s.publishSequence++
	for t := range s.topics.findMatches(m[0]) {
		for _, p := range t.peers {
			if p.routable && p.lastPublishSequence != s.publishSequence {
				p.lastPublishSequence = s.publishSequence
				_ = d.tryEnqueue(p, m) // a drop is counted
			}
		}
	}
	d.finish(m)
	return nil
}

func encodeSubscriptionFrame(prefix string, subscribe bool) []byte {
	if subscribe {
		return []byte("\x01" + prefix)
	}
	return []byte("\x00" + prefix)
}

func parseSubscription(m Message) (prefix []byte, subscribe, ok bool) {
	if len(m) != 1 || len(m[0]) == 0 || m[0][0] > 1 {
		return nil, false, false
	}
	return m[0][1:], m[0][0] == 1, true
}

// encodeSubscription encodes a subscription or a cancellation for the peer's ZMTP version.
func (p *Peer) encodeSubscription(prefix string, subscribe bool) []byte {
	switch {
	case !p.supportsZMTP31:
		return appendMessage(nil, Message{encodeSubscriptionFrame(prefix, subscribe)})
	case subscribe:
		return encodeCommand("SUBSCRIBE", []byte(prefix))
	default:
		return encodeCommand("CANCEL", []byte(prefix))
	}
}

func checkPrefixLength(size int) error {
	if size > maxPrefixBytes {
		return fmt.Errorf("zmtp: a subscription prefix of %d bytes exceeds the limit of %d", size, maxPrefixBytes)
	}
	return nil
}

// changeSubscription updates a set, so one cancellation undoes any number of subscriptions.
func (p *Peer) changeSubscription(text []byte, subscribe bool) (err error) {
	err = checkPrefixLength(len(text))
	if err != nil {
		return err
	}
	s, prefix := p.socket, string(text)
	s.mu.Lock()
	_, exists := p.subscriptions[prefix]
	switch {
	case subscribe && !exists && len(p.subscriptions) >= s.opts.MaxSubscriptions:
		err = fmt.Errorf("the peer exceeds MaxSubscriptions, which is %d", s.opts.MaxSubscriptions)
	case subscribe && !exists:
		if p.subscriptions == nil {
			p.subscriptions = map[string]int{}
		}
		s.topics.add(prefix, p)
	case !subscribe && exists:
		s.topics.remove(prefix, p)
	}
	s.mu.Unlock()
	if err == nil && subscribe != exists {
		p.deliverMessage(Message{encodeSubscriptionFrame(prefix, subscribe)})
	}
	return err
}

// cancelSubscriptions removes p's subscriptions, and returns their prefixes. The caller must hold socket.mu.
func (p *Peer) cancelSubscriptions() (prefixes []string) {
	for prefix := range p.subscriptions {
		p.socket.topics.remove(prefix, p)
		prefixes = append(prefixes, prefix)
	}
	p.subscriptions = nil
	return prefixes
}

// subscriptionCounts has the number of subscribers to each prefix, for an XPub that is not Verbose. It is
// updated on delivery to the user, because messages from different peers may be reordered before that.
type subscriptionCounts map[string]int

// updateAndShouldDeliver counts m, and returns false for a duplicate subscription or for a cancellation that
// leaves other subscribers.
func (c subscriptionCounts) updateAndShouldDeliver(m Message) bool {
	text, subscribe, ok := parseSubscription(m)
	if !ok {
		return true
	}
	prefix := string(text)
	if subscribe {
		c[prefix]++
		return c[prefix] == 1
	}
	c[prefix]--
	if c[prefix] > 0 {
		return false
	}
	delete(c, prefix)
	return true
}

// Subscribe requests the messages whose first frame starts with prefix, which may be empty. It also applies to
// later connections. Subscriptions are counted: each call needs its own Unsubscribe.
func (s *Socket) Subscribe(prefix string) error { return s.setSubscription(prefix, true) }

// Unsubscribe undoes one Subscribe.
func (s *Socket) Unsubscribe(prefix string) error { return s.setSubscription(prefix, false) }

func (s *Socket) setSubscription(prefix string, subscribe bool) error {
	if !s.socketType.isSubscriber() {
		return s.newUnsupportedError("subscribe")
	}
	if err := checkPrefixLength(len(prefix)); err != nil {
		return err
	}
	var peers []*Peer
	s.mu.Lock()
	var changed bool
	if subscribe {
		changed = s.topics.add(prefix, nil)
	} else {
		changed = s.topics.remove(prefix, nil)
	}
	if changed {
		peers = slices.Clone(s.peers)
	}
	_, all := s.topics.entries[""]
	s.subscribedToAll.Store(all)
	for _, p := range peers {
		p.enqueueRaw(p.encodeSubscription(prefix, subscribe))
	}
	s.mu.Unlock()
	for _, p := range peers {
		p.flush()
	}
	return s.errIfClosed()
}

func (s *Socket) matchesSubscription(frame []byte) bool {
	if s.subscribedToAll.Load() {
		return true
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for range s.topics.findMatches(frame) {
		return true
	}
	return false
}

// sendUpstream applies m if it is a subscription message, and otherwise sends it to every peer.
func (s *Socket) sendUpstream(m Message) error {
	if prefix, subscribe, ok := parseSubscription(m); ok {
		return s.setSubscription(string(prefix), subscribe)
	}
	d, err := s.beginDelivery(m)
	if err != nil {
		return err
	}
	for _, p := range s.peers {
		_ = d.tryEnqueue(p, m) // a drop is counted
	}
	d.finish(m)
	return nil
}
