package mesh

import (
	"errors"
	"fmt"

	"github.com/baton/baton/mesh/internal/balance"
	"github.com/baton/baton/mesh/zmtp"
)

// Test for these with [errors.Is].
var (
	// ErrClosed is the standard net.ErrClosed. A stopped component and a closed port return it.
	ErrClosed = zmtp.ErrClosed
	// ErrFull means that the mailbox holds Options.MaxMailbox callbacks.
	ErrFull = errors.New("mesh: the mailbox is full")

	// ErrAbsent means that no server was available for a call. The call has not run.
	ErrAbsent = balance.ErrAbsent
	// ErrBusy means that a limit on queued or in-flight calls was reached. The call has not run.
	ErrBusy = balance.ErrBusy
	// ErrTimeout means that no reply arrived within the port's Timeout. The call may have run.
	// It matches context.DeadlineExceeded too.
	ErrTimeout = balance.ErrTimeout
	// ErrLost means that the connection was lost before the reply. The call may have run.
	ErrLost = balance.ErrLost
	// ErrEmptyReply means that the reply had no bytes to decode.
	ErrEmptyReply = errors.New("the reply is empty")
	// ErrDenied means that a server or an exchange rejected the credentials, or that the user lacks a permission.
	ErrDenied = zmtp.ErrDenied
)

// errRetryElsewhere means that a call has not run, and may be sent to another server.
var errRetryElsewhere = errors.New("the server is stopping")

// A RemoteError is the error that a server's handler returned.
type RemoteError struct{ Text string }

func (e *RemoteError) Error() string { return e.Text }

// newRemoteError keeps only the text of err, so that it cannot match one of this package's errors.
// An ErrAbsent from a handler's nested call must not tell the handler's own caller that nothing has run.
func newRemoteError(err error) error { return &RemoteError{fmt.Sprintf("%.4000s", err)} }
