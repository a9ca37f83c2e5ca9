package poller_test

import (
	"fmt"
	"os"
	"time"

	"github.com/baton/baton/poller"
)

func Example() {
	p, err := poller.New()
	if err != nil {
		panic(err)
	}
	defer p.Close()
	r, w, err := os.Pipe()
	if err != nil {
		panic(err)
	}
	defer r.Close()
	defer w.Close()

	_ = p.Add(int(r.Fd()), 42, poller.Readable)
	_, _ = w.WriteString("ping")
	events := make([]poller.Event, 16)
	n, _ := p.Wait(events, time.Now().Add(time.Minute))
	fmt.Println(n, events[0].Token, events[0].Ready == poller.Readable)
	// Output: 1 42 true
}
