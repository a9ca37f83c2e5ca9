package zmtp

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
)

// Proxy forwards messages between two sockets until ctx ends or either is closed, and returns the cause. The
// usual pairs are Router and Dealer, XSub and XPub, and Pull and Push. A message that cannot be forwarded is
// counted as dropped, or logged.
func Proxy(ctx context.Context, front, back *Socket) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	// Otherwise the close of a send-only socket would be detected only by the next Send.
	handleClose := func() { cancel(ErrClosed) }
	defer context.AfterFunc(front.closeContext, handleClose)()
	defer context.AfterFunc(back.closeContext, handleClose)()
	ended, directions := make(chan struct{}), 0
	for from, to := range map[*Socket]*Socket{front: back, back: front} {
		if from.socketType == Req || from.socketType == Rep {
			cancel(from.newUnsupportedError("be proxied"))
		}
		if from.socketType.canReceive() && to.socketType != Pull && to.socketType != Sub {
			directions++
			go func() {
				cancel(forwardMessages(ctx, from, to))
				ended <- struct{}{}
			}()
		}
	}
	if directions == 0 {
		return fmt.Errorf("zmtp: no message can be forwarded between a %s and a %s", front.socketType, back.socketType)
	}
	for range directions {
		<-ended
	}
	return context.Cause(ctx)
}

func forwardMessages(ctx context.Context, from, to *Socket) error {
	for ctx.Err() == nil {
		m, err := from.Recv(ctx)
		if err != nil {
			return err
		}
		err = to.Send(ctx, m...)
		switch {
		case errors.Is(err, ErrClosed):
			return err
		case err != nil && to.socketType.blocksOnSend() && ctx.Err() != nil:
			to.mu.Lock()
			to.dropCount++ // ctx ended while Send was blocked
			to.mu.Unlock()
		case err != nil && !errors.Is(err, ErrFull) && !errors.Is(err, ErrNoPeer):
			to.warnings.Warn(to.opts.Logger, "zmtp: the proxy dropped a message", slog.String("error", err.Error()))
		}
	}
	return context.Cause(ctx)
}
