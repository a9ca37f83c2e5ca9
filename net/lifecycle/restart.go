package lifecycle

import (
	"context"
	"errors"
	"os"
	"sync/atomic"
	"time"

	"github.com/cloudflare/tableflip"

	"github.com/baton/baton/internal/limit"
)

// An upgradeState is the state of binary upgrades: the inheritance of sockets from the parent
// process, and by a child. Run's goroutine sets the fields; the goroutine of watchForRestarts
// closes the two channels.
type upgradeState struct {
	upgrader       *tableflip.Upgrader
	releaseReader  *os.File      // inherited from the parent; nil in the first generation
	replaced       chan struct{} // closed once a child has taken over
	cancelRestarts context.CancelFunc
	restartsDone   chan struct{} // closed when no restart is in progress or can begin
}

// runCalled is set by the first Run. What a process inherits can be taken only once.
var runCalled atomic.Bool

func (p *process) initUpgrader() (err error) {
	if runCalled.Swap(true) {
		return errors.New("a process can call Run only once: pass all endpoints to that call")
	}
	p.replaced = make(chan struct{})
	p.upgrader, err = tableflip.New(tableflip.Options{UpgradeTimeout: limit.ResolveDuration(p.RestartTimeout, time.Minute)})
	if err == nil {
		p.releaseReader, err = p.upgrader.File(releasePipe)
	}
	return err
}

// releasePipe names the pipe that the parent closes once it will no longer kill the child. It first
// writes a byte if the child must stop. A signal cannot be used for that: systemd signals both
// processes, and the child would treat a second signal as a request to abort its drain.
const releasePipe = "release"

// stopForwardWindow is how long after an upgrade the parent forwards a stop request to the child. The
// sender may have read the pid file just before it changed.
const stopForwardWindow = 100 * time.Millisecond

// waitForRelease blocks until the parent closes releasePipe, or this process is asked to stop.
func (p *process) waitForRelease() {
	if p.releaseReader == nil {
		return
	}
	defer p.releaseReader.Close()
	defer context.AfterFunc(p.stopCtx, func() { _ = p.releaseReader.Close() })() // interrupts the Read
	if n, _ := p.releaseReader.Read(make([]byte, 1)); n > 0 {
		p.requestStop(errors.New("the old process was stopped during the restart"))
	}
}

// runUpgrade runs the new binary, and returns nil if that has taken over.
func (p *process) runUpgrade() error {
	releaseReader, releaseWriter, err := os.Pipe()
	if err != nil {
		return err
	}
	defer releaseWriter.Close()
	err = p.passFileToChild(releasePipe, releaseReader)
	if err != nil {
		return err
	}
	pidReader, pidWriter, err := os.Pipe()
	if err != nil {
		return err
	}
	defer pidReader.Close()
	err = p.passFileToChild(pidPipe, pidWriter)
	if err != nil {
		return err
	}
	err = withWatchdogVariables(func() error { return retryUpgrade(p.upgrader.Upgrade) })
	if err != nil {
		return err
	}
	p.notifyNewMainPID(pidReader)
	select {
	case <-p.stopCtx.Done():
		_, _ = releaseWriter.Write([]byte{0}) // it fails if the new process has already exited
	case <-time.After(stopForwardWindow):
	}
	return nil
}

// passFileToChild makes the next process inherit file under name, and closes file.
func (p *process) passFileToChild(name string, file *os.File) error {
	return errors.Join(p.upgrader.AddFile(name, file), file.Close())
}

// retryUpgrade retries upgrade until tableflip's goroutine has processed the two events that are
// known to have occurred: this process is ready, and its parent has exited.
func retryUpgrade(upgrade func() error) error {
	for {
		err := upgrade()
		if err == nil || err.Error() != "process is not ready yet" && err.Error() != "parent hasn't exited" {
			return err
		}
		time.Sleep(time.Millisecond)
	}
}

// notifyReady notifies the parent last, because systemd stops a service whose main process exits.
func (p *process) notifyReady() error {
	if err := p.writePIDFile(); err != nil {
		return err
	}
	p.notifySystemd(stateReady)
	if err := p.sendPIDToParent(); err != nil {
		return err
	}
	if err := p.upgrader.Ready(); err != nil {
		return err
	}
	p.Logger.Info("lifecycle: ready", "pid", os.Getpid())
	return nil
}

func (p *process) watchForRestarts() {
	var ctx context.Context
	ctx, p.cancelRestarts = context.WithCancel(context.Background())
	p.restartsDone = make(chan struct{})
	go func() {
		defer close(p.restartsDone)
		for {
			select {
			case <-ctx.Done():
				return
			case <-p.restartSignals:
			}
			if p.tryRestart(ctx) {
				close(p.replaced)
				return
			}
		}
	}()
}

func (p *process) tryRestart(ctx context.Context) (replaced bool) {
	err := p.beginReload()
	if err != nil {
		p.notifySystemd(stateReady)
		p.Logger.Error("lifecycle: restart rejected; this process continues to serve", "reason", err)
		return false
	}
	p.Logger.Info("lifecycle: starting the new binary", "path", os.Args[0])
	// Two generations at most run at once, so this waits for one that is still draining.
	err = p.upgrader.WaitForParent(ctx)
	if err == nil {
		err = p.runUpgrade()
	}
	if err == nil {
		p.Logger.Info("lifecycle: the new binary has taken over")
		return true
	}
	// The child may already have overwritten the pid file.
	err = errors.Join(err, p.writePIDFile())
	if ctx.Err() == nil {
		p.notifySystemd(stateReady)
		p.Logger.Error("lifecycle: the new binary failed; this process continues to serve", "error", err)
	}
	return false
}

// stopRestarts kills a child that is not ready yet, and reports whether one has taken over.
func (p *process) stopRestarts() (replaced bool) {
	wasWatching := p.cancelRestarts != nil
	if wasWatching {
		p.cancelRestarts()
		p.cancelRestarts = nil
	}
	p.upgrader.Stop()
	<-p.upgrader.Exit() // its copies of the sockets are closed now
	if wasWatching {
		<-p.restartsDone
	}
	select {
	case <-p.replaced:
		return true
	default:
		if wasWatching {
			p.notifySystemd(stateStopping)
		}
		return false
	}
}
