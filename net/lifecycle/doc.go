// Package lifecycle gives a main function what a service needs in production: it
// drains on SIGTERM and SIGINT, replaces its own binary on SIGHUP without losing a uwsgi
// or HTTP request, and supports systemd's socket activation and readiness notification.
//
// # Restarts
//
// SIGHUP runs os.Args[0] again, with the same arguments and the same sockets. The
// old process drains once the new one is ready, and continues to serve if that fails.
// Until then the new one accepts nothing. Options.RestartSignal selects another signal,
// or none.
//
// The old process exits, so the supervisor must be able to find the new one: through systemd's
// notify socket, or through Options.PIDFile. With neither, and always as PID 1, Run logs why it
// rejects the restart and continues to serve.
//
// A SIGHUP to the new process waits until the old one has exited. One to the old process
// takes effect only if the restart in progress fails. SIGTERM or SIGINT during a restart
// stops both processes. Once the old one is draining, they affect only the process that
// receives them.
//
// A socket's file is removed when the last generation stops, unless systemd created it.
//
// # systemd
//
// An endpoint takes the socket that systemd passed for its address. The service needs
// Type=notify-reload, or Type=notify and an ExecReload that sends SIGHUP.
//
// A program that pings systemd's watchdog continues to after a restart: importing this package
// makes WATCHDOG_PID and SYSTEMD_EXEC_PID name the new process before main runs.
package lifecycle
