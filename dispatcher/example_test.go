package dispatcher_test

import (
	"fmt"
	"syscall"
	"time"

	"github.com/baton/baton/dispatcher"
	"github.com/baton/baton/poller"
)

// A printer prints the input of a pipe.
type printer struct {
	dispatcher.Watch
	fd   int
	done chan struct{}
}

func (p *printer) HandleEvent(poller.Ready) {
	buf := make([]byte, 512)
	for {
		n, err := syscall.Read(p.fd, buf)
		if n > 0 {
			fmt.Printf("%s\n", buf[:n])
			continue
		}
		if err != syscall.EAGAIN {
			_ = p.Close()
		}
		return
	}
}

func (p *printer) HandleClose() { close(p.done) }

func Example() {
	d, err := dispatcher.New(nil)
	if err != nil {
		panic(err)
	}
	defer d.Close()

	var pipe [2]int
	_ = syscall.Pipe(pipe[:])
	_ = syscall.SetNonblock(pipe[0], true)
	p := &printer{fd: pipe[0], done: make(chan struct{})}
	if err := d.Watch(&p.Watch, p.fd, p); err != nil {
		panic(err)
	}
	d.AfterFunc(time.Millisecond, func() {
		_, _ = syscall.Write(pipe[1], []byte("from a timer"))
		_ = syscall.Close(pipe[1])
	})
	<-p.done
	// Output: from a timer
}
