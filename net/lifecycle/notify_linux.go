package lifecycle

import (
	"fmt"

	"github.com/coreos/go-systemd/v22/daemon"
)

// sendNotification returns nil only if the notify socket has received the message.
func sendNotification(mainPID int, state serviceState) error {
	message := string(state)
	if state == stateReloading {
		message += "\n" + daemon.SdNotifyMonotonicUsec()
	}
	sent, err := daemon.SdNotify(false, fmt.Sprintf("%s\nMAINPID=%d", message, mainPID))
	if !sent && err == nil {
		return errNoNotifySocket
	}
	return err
}
