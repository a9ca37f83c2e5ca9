package zmtp_test

import (
	"bytes"
	"log/slog"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh/zmtp"
)

// generateSession returns valid input for a Pull, and the messages in it.
func generateSession(r *rand.Rand, plain bool) (input string, messages []zmtp.Message) {
	input = encodeGreeting(1, "NULL") + encodeReady(zmtp.Push)
	if plain {
		input = encodeGreeting(0, "PLAIN") + encodeCommand("HELLO", encodeShortString("ann")+encodeShortString("s3cret")) + encodeCommand("INITIATE", encodeProperty("Socket-Type", "PUSH"))
	}
	for range 4 {
		var m zmtp.Message
		for remaining := r.IntN(3); remaining >= 0; remaining-- {
			if r.IntN(3) == 0 {
				input += encodeCommand("PING", "\x00\x00")
			}
			m = append(m, testbed.NewPayload(r.IntN(100), 256)[:[]int{0, 1, 9, 255, 256}[r.IntN(5)]])
			input += encodeFrame(byte(min(remaining, flagMore)), string(m[len(m)-1]))
		}
		messages = append(messages, m)
	}
	return input, messages
}

// feedSegments passes the segments to a new Pull's peer, one for each read.
func feedSegments(t *testing.T, d *dispatcher.Dispatcher, plain bool, segments ...string) (messages []zmtp.Message, err error) {
	opts := &zmtp.Options{Dispatcher: d, MaxMessageSize: 1000, MaxFrames: 8, Logger: slog.New(slog.DiscardHandler)}
	opts.Handler = func(_ *zmtp.Peer, m zmtp.Message) { messages = append(messages, m.Clone()) }
	if plain {
		opts.Authenticate = authenticateTestUser
	}
	err = zmtp.FeedInput(t, opts, segments)
	return messages, err
}

func TestPeerDecodesInputSplitAtEveryOffset(t *testing.T) {
	testbed.CheckLeaks(t)
	d := testbed.NewDispatcher(t, nil)
	for seed := range uint64(4) {
		plain := seed%2 == 1
		input, expected := generateSession(rand.New(rand.NewPCG(seed, 0)), plain)
		for offset := range len(input) {
			if got, err := feedSegments(t, d, plain, input[:offset], input[offset:]); err != nil || !reflect.DeepEqual(got, expected) {
				t.Fatalf("seed %d, split at %d: got %q and %v, expected %q", seed, offset, got, err, expected)
			}
		}
	}
}

func FuzzPeerInput(f *testing.F) {
	for seed := range uint64(6) {
		input, _ := generateSession(rand.New(rand.NewPCG(seed, 0)), seed%2 == 1)
		f.Add(input, seed%2 == 1, uint(seed*40))
	}
	f.Add(encodeGreeting(1, "NULL")+encodeReady(zmtp.Push)+encodeLongHeader(0, 1<<63), false, uint(70))
	d := testbed.NewDispatcher(f, nil)
	f.Fuzz(func(t *testing.T, input string, plain bool, offset uint) {
		offset %= uint(len(input) + 1)
		unsplit, unsplitErr := feedSegments(t, d, plain, input)
		segments, segmentsErr := feedSegments(t, d, plain, input[:offset], input[offset:])
		if !reflect.DeepEqual(unsplit, segments) || (unsplitErr == nil) != (segmentsErr == nil) {
			t.Fatalf("one read returned %q and %v; two reads returned %q and %v", unsplit, unsplitErr, segments, segmentsErr)
		}
		for _, m := range unsplit {
			if len(m) > 8 || len(bytes.Join(m, nil)) > 1000 || plain && !strings.Contains(input, "s3cret") {
				t.Fatalf("%q was delivered", m)
			}
		}
	})
}
