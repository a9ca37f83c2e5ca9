package lifecycle

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"syscall"

	"github.com/baton/baton/internal/sys"
)

// A serviceState is a state in systemd's notification protocol.
type serviceState string

const (
	stateReady     serviceState = "READY=1"
	stateReloading serviceState = "RELOADING=1"
	stateStopping  serviceState = "STOPPING=1"
)

var errNoNotifySocket = errors.New("NOTIFY_SOCKET is not set")

// notifySystemd sends state to systemd, if there is one. It names this process as the main one
// each time, since a child that failed may have named itself.
func (p *process) notifySystemd(state serviceState) { p.notifySystemdWithPID(os.Getpid(), state) }

func (p *process) notifySystemdWithPID(mainPID int, state serviceState) {
	err := sendNotification(mainPID, state)
	if err != nil && !errors.Is(err, errNoNotifySocket) {
		p.Logger.Warn("lifecycle: cannot notify systemd", "error", err)
	}
}

// beginReload tells systemd that a restart begins. It returns an error if the supervisor
// would treat the exit of this process as the end of the service.
func (p *process) beginReload() error {
	notifyErr := sendNotification(os.Getpid(), stateReloading)
	switch {
	case os.Getpid() == 1:
		return errors.New("the process is PID 1, and its exit would kill the new one; replace the container instead")
	case notifyErr != nil && p.PIDFile == "":
		return fmt.Errorf("no supervisor could find the new process: Options.PIDFile is empty, and systemd cannot be notified: %w", notifyErr)
	default:
		return nil
	}
}

// pidPipe names the pipe to which the new process writes its pid, which tableflip does not expose.
const pidPipe = "pid"

// sendPIDToParent does nothing in the first generation.
func (p *process) sendPIDToParent() error {
	pipe, err := p.upgrader.File(pidPipe)
	if pipe == nil {
		return err
	}
	_, err = pipe.WriteString(strconv.Itoa(os.Getpid()))
	if errors.Is(err, syscall.EPIPE) { // the old process has been killed
		err = nil
	}
	return errors.Join(err, pipe.Close())
}

// notifyNewMainPID notifies systemd of the child that wrote to pipe. With NotifyAccess=main,
// which is the default, systemd has ignored that process's own notification.
func (p *process) notifyNewMainPID(pipe *os.File) {
	// The pid was written before the child was ready, so the read need not block.
	err := sys.WithDescriptor(pipe, func(fd int) error {
		text := make([]byte, 20)
		n, err := syscall.Read(fd, text)
		if err != nil {
			return err
		}
		pid, err := strconv.Atoi(string(text[:n]))
		if err == nil {
			p.notifySystemdWithPID(pid, stateReady)
		}
		return err
	})
	if err != nil {
		p.Logger.Warn("lifecycle: the new binary did not report its pid; systemd can follow it only with NotifyAccess=all", "error", err)
	}
}
