package net

import "errors"

var errSetupTimeout = errors.New("the connection's TLS handshake or RemoteAddr did not return within HandshakeTimeout")

// runPreamble is the task's run in stagePreamble, which covers all that precedes the stream's own input. It reports
// whether that is complete. Otherwise the task is idle, or the stream is closing.
func (c *conn) runPreamble() (complete bool) {
	fd, ok := c.tryLockRead()
	if !ok {
		return false
	}
	defer c.unlockRead()
	err := c.pollPreamble(fd)
	if err == nil {
		c.stage, c.waitReason = stageServe, waitNew
		return true
	}
	if err == errWouldBlock {
		err = c.enterIdle(fd, false)
	}
	if err != nil {
		c.logError(err)
		_ = c.close(fd) // it fails if the peer has disconnected
	}
	return false
}

// pollPreamble returns errWouldBlock while the preamble is incomplete.
func (c *conn) pollPreamble(fd int) (err error) {
	if c.config.bridge != nil {
		err = c.config.bridge.getSetupError()
	}
	if err == nil && c.config.proxy != nil {
		err = c.readProxyHeader(fd)
	}
	return err
}

// getSetupError returns errWouldBlock until the setup function has returned, and then its result.
func (b *bridge) getSetupError() error {
	err := b.input.getError() // before isReady, so that the error of a later Read is not taken for that of setup
	switch {
	case b.isReady.Load():
		return nil
	case err == nil:
		return errWouldBlock
	default:
		return err
	}
}

// getOpeningTimeoutError returns the error for an expired HandshakeTimeout, or nil if that no longer applies.
func (c *conn) getOpeningTimeoutError() error {
	switch {
	case c.stage == stagePreamble && c.config.proxy != nil && c.config.proxy.parser != nil:
		return errProxyHeaderTimeout
	case c.stage == stagePreamble:
		if _, ok := c.config.bridge.conn.(tlsHandshaker); ok {
			return wrapHandshakeError(errSetupTimeout)
		}
		return errSetupTimeout
	case c.needsHandshake():
		return errNoHandshake
	default:
		return nil
	}
}
