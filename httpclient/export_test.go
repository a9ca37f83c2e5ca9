package httpclient

// ProbeTimeout lets a test change the timeout for the first byte of a request body.
var ProbeTimeout = &probeTimeout

// ClientTimerGrace lets a test change how long an expired deadline waits for http.Client's timer.
var ClientTimerGrace = &clientTimerGrace

// MaxDialWait lets a test change how long requests wait for another's dial.
var MaxDialWait = &maxDialWait

// DefaultPingInterval lets a test change the default of HTTP2.SendPingTimeout.
var DefaultPingInterval = &defaultPingInterval
