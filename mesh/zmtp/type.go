package zmtp

import "slices"

// A Type is a socket's messaging pattern.
type Type string

// The types. Those that never block drop a message for a peer whose queue is full.
const (
	Pub    Type = "PUB"    // sends to each peer that has subscribed; never blocks
	Sub    Type = "SUB"    // receives the messages that match its subscriptions
	XPub   Type = "XPUB"   // a Pub that receives the subscriptions as messages
	XSub   Type = "XSUB"   // a Sub that sends them as messages
	Req    Type = "REQ"    // sends requests round-robin, and receives each reply
	Rep    Type = "REP"    // receives a request, and sends its reply; never blocks
	Dealer Type = "DEALER" // sends round-robin, and receives from all
	Router Type = "ROUTER" // has the peer's identity as the first frame, in both directions; never blocks
	Push   Type = "PUSH"   // sends round-robin
	Pull   Type = "PULL"   // receives from all
)

// compatibleTypes returns the valid types of t's peers, or nil if t is unknown.
func (t Type) compatibleTypes() []Type {
	switch t {
	case Pub, XPub:
		return []Type{Sub, XSub}
	case Sub, XSub:
		return []Type{Pub, XPub}
	case Req:
		return []Type{Rep, Router}
	case Rep:
		return []Type{Req, Dealer}
	case Dealer:
		return []Type{Rep, Dealer, Router}
	case Router:
		return []Type{Req, Dealer, Router}
	case Push:
		return []Type{Pull}
	case Pull:
		return []Type{Push}
	default:
		return nil
	}
}

func (t Type) isCompatible(other Type) bool { return slices.Contains(t.compatibleTypes(), other) }
func (t Type) isPublisher() bool            { return t == Pub || t == XPub }
func (t Type) isSubscriber() bool           { return t == Sub || t == XSub }
func (t Type) blocksOnSend() bool           { return t == Push || t == Dealer || t == Req }
func (t Type) canReceive() bool             { return t != Pub && t != Push }
