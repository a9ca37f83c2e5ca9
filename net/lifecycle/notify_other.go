//go:build !linux

package lifecycle

// sendNotification sends nothing: systemd exists only on Linux, and its library does not build on NetBSD.
func sendNotification(int, serviceState) error { return errNoNotifySocket }
