package lifecycle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
)

// NoRestart is the Options.RestartSignal that disables restarts.
const NoRestart syscall.Signal = -1

// A signalState counts stop signals independently of the drain, which may have begun for another
// reason: a first SIGTERM must not abort the requests of a process that has been replaced.
type signalState struct {
	stopCtx        context.Context         // ends with Run's context, or at the first SIGTERM or SIGINT
	abortCtx       context.Context         // ends at the second
	requestStop    context.CancelCauseFunc // cancels stopCtx, without counting as a signal
	restartSignals chan os.Signal
}

// watchRestartSignal handles restartSignal. It never stops the notification, because a
// late signal must not kill the process during its clean-up after Run.
func (s *signalState) watchRestartSignal(restartSignal syscall.Signal) error {
	switch restartSignal {
	case NoRestart:
		return nil
	case 0, syscall.SIGHUP, syscall.SIGUSR1, syscall.SIGUSR2:
		s.restartSignals = make(chan os.Signal, 1)
		signal.Notify(s.restartSignals, cmp.Or(restartSignal, syscall.SIGHUP))
		return nil
	default:
		return fmt.Errorf("the value of Options.RestartSignal is %d (%v): use SIGHUP, SIGUSR1, SIGUSR2 or NoRestart", restartSignal, restartSignal)
	}
}

func (s *signalState) watchStopSignals(ctx context.Context) (release func()) {
	stopSignals := make(chan os.Signal, 2)
	signal.Notify(stopSignals, syscall.SIGTERM, syscall.SIGINT)
	var abort context.CancelCauseFunc
	s.stopCtx, s.requestStop = context.WithCancelCause(ctx)
	s.abortCtx, abort = context.WithCancelCause(context.Background())
	go func() {
		defer signal.Stop(stopSignals) // so that a third signal kills the process, even if it is blocked
		for _, cancel := range []context.CancelCauseFunc{s.requestStop, abort} {
			var cause error
			if received, open := <-stopSignals; open {
				cause = errors.New("signal: " + received.String())
			}
			cancel(cause)
		}
	}()
	return func() {
		signal.Stop(stopSignals)
		close(stopSignals)
	}
}
