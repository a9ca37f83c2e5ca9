package poller

import (
	"slices"
	"syscall"
	"testing"
)

func TestBuildKqueueChanges(t *testing.T) {
	addRead, addWrite := kevent{fd: 7, filter: Readable}, kevent{fd: 7, filter: Writable}
	deleteRead, deleteWrite := kevent{fd: 7, filter: Readable, delete: true}, kevent{fd: 7, filter: Writable, delete: true}
	for _, c := range []struct {
		interest   Ready
		registered bool
		expected   []kevent
	}{
		{Readable, false, []kevent{addRead}},
		{Writable, false, []kevent{addWrite}},
		{Readable | Writable, false, []kevent{addRead, addWrite}},
		{Readable, true, []kevent{addRead, deleteWrite}},
		{Readable | Writable, true, []kevent{addRead, addWrite}},
		{0, true, []kevent{deleteRead, deleteWrite}},
	} {
		if got := buildKqueueChanges(7, c.interest, c.registered); !slices.Equal(got, c.expected) {
			t.Errorf("interest %b, registered %t: changes are %v; expected %v", c.interest, c.registered, got, c.expected)
		}
	}
}

func TestIsIgnorableKqueueError(t *testing.T) {
	for _, c := range []struct {
		change   kevent
		errno    syscall.Errno
		expected bool
	}{
		{kevent{filter: Writable, delete: true}, syscall.ENOENT, true},
		{kevent{filter: Writable, delete: true}, syscall.EBADF, false},
		{kevent{filter: Writable}, syscall.EPIPE, true},
		{kevent{filter: Readable}, syscall.EPIPE, false},
		{kevent{filter: Readable}, syscall.ENOENT, false},
	} {
		if got := isIgnorableKqueueError(c.change, c.errno); got != c.expected {
			t.Errorf("%+v failing with %v: ignorable is %t", c.change, c.errno, got)
		}
	}
}

func TestTranslateKevent(t *testing.T) {
	for e, expected := range map[kevent]Ready{
		{filter: Readable}:               Readable,
		{filter: Writable}:               Writable,
		{filter: Readable, eof: true}:    Readable | Hangup, // data may be unread
		{filter: Writable, eof: true}:    Writable,
		{filter: Readable, failed: true}: Readable | Writable,
	} {
		if got := translateKevent(e); got != expected {
			t.Errorf("%+v is %b; expected %b", e, got, expected)
		}
	}
}

func TestTranslateEventsClearsHangupOfReusedDescriptor(t *testing.T) {
	var tokens kqueueTokens
	tokens.set(3, 30)
	tokens.set(4, 40)
	tokens.set(5, 50)
	startSequence := tokens.currentSequence()
	tokens.set(4, 41) // closed and reused during the fetch
	tokens.remove(5)
	var fetched []kevent
	for fd := 3; fd <= 5; fd++ {
		fetched = append(fetched, kevent{fd: fd, filter: Readable, eof: true})
	}
	var rearmed []int
	events := make([]Event, 3)
	n := tokens.translateEvents(events, fetched, startSequence, func(fd int) { rearmed = append(rearmed, fd) })
	if expected := []Event{{30, Readable | Hangup}, {41, Readable}}; !slices.Equal(events[:n], expected) || !slices.Equal(rearmed, []int{4}) {
		t.Fatalf("events %v with %v armed again; expected %v and [4]", events[:n], rearmed, expected)
	}
}
