package reqtrack

import (
	"context"
	"runtime/pprof"
	"strings"
	"testing"
	"time"

	"github.com/baton/baton/internal/clock"
	"github.com/baton/baton/internal/testbed"
)

// startHandler runs handler under a new Deadline, and returns when handler has called block.
func startHandler(t *testing.T, handler func(ctx context.Context, block func())) *Deadline {
	t.Helper()
	tracker := new(Tracker)
	tracker.Configure(Settings{Timeout: time.Hour})
	deadline := tracker.StartDeadline(clock.Now(), LogFields{}, func(bool) {})
	blocked, resume := testbed.NewLatch(t), testbed.NewLatch(t)
	go func() {
		defer deadline.Stop()
		deadline.Run(func() { handler(deadline.LabelContext(), func() { blocked.Open(); resume.Wait() }) })
	}()
	testbed.Receive(t, blocked.C, "the handler to block")
	return deadline
}

func blockInTarget(block func()) { block() }
func blockInOther(block func())  { block() }

func blockAtDepth(depth int, block func()) {
	if depth == 0 {
		blockInTarget(block)
		return
	}
	blockAtDepth(depth-1, block)
}

func TestFindHandlerStackSelectsOnlyItsHandler(t *testing.T) {
	t.Setenv("GODEBUG", "tracebacklabels=0")
	userLabels := pprof.Labels("route", "/cart")
	for name, handler := range map[string]func(ctx context.Context, block func()){
		"plain":      func(_ context.Context, block func()) { blockInTarget(block) },
		"deep stack": func(_ context.Context, block func()) { blockAtDepth(1000, block) },
		"pprof.Do": func(ctx context.Context, block func()) {
			pprof.Do(ctx, userLabels, func(context.Context) { blockInTarget(block) })
		},
		"after pprof.Do": func(ctx context.Context, block func()) {
			pprof.Do(ctx, userLabels, func(context.Context) {})
			blockInTarget(block)
		},
		"pprof.Do with an unrelated context": func(_ context.Context, block func()) {
			pprof.Do(context.Background(), userLabels, func(context.Context) { blockInTarget(block) })
		},
		"child goroutine": func(_ context.Context, block func()) {
			done := make(chan struct{})
			go func() { blockInOther(block); close(done) }()
			blockInTarget(func() { <-done })
		},
	} {
		t.Run(name, func(t *testing.T) {
			testbed.CheckLeaks(t)
			startHandler(t, func(_ context.Context, block func()) { blockInOther(block) })
			deadline := startHandler(t, handler)
			var stack string
			testbed.WaitUntil(t, "the stack has blockInTarget", func() bool {
				stack = string(deadline.findHandlerStack())
				return strings.Contains(stack, "blockInTarget")
			})
			if strings.Contains(stack, "blockInOther") {
				t.Fatalf("the stack includes another goroutine:\n%s", stack)
			}
		})
	}
}

func TestFindHandlerStackIsEmptyAfterHandlerReturns(t *testing.T) {
	deadline := startHandler(t, func(_ context.Context, block func()) { go blockInOther(block) })
	testbed.WaitUntil(t, "the handler returns", deadline.handlerReturned.Load)
	if stack := deadline.findHandlerStack(); stack != nil {
		t.Fatalf("expected no stack, got:\n%s", stack)
	}
}
