package mesh

import (
	"context"
	"sync"
	"testing"

	"github.com/baton/baton/internal/testbed"
)

func TestExpiredTimerIsUnregistered(t *testing.T) {
	c, err := New(nil)
	testbed.RequireNoError(t, err)
	defer c.Close()
	c.mailbox.start()
	var fired sync.WaitGroup
	for range 10_000 {
		fired.Add(1)
		c.AfterFunc(0, func(context.Context) { fired.Done() })
	}
	fired.Wait()
	c.mu.Lock()
	defer c.mu.Unlock()
	if len(c.closers) > 0 {
		t.Fatalf("the component retains %d timers; expected 0", len(c.closers))
	}
}
