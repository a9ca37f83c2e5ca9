package lifecycle

import (
	"errors"
	"os"
	"strconv"
)

// hasParentVariable is set by tableflip in a process that a restart started.
const hasParentVariable = "TABLEFLIP_HAS_PARENT_7DIU3"

// watchdogVariables has systemd's watchdog settings as they were when the process started.
var watchdogVariables = make(map[string]string)

// This cannot wait for Run, because programs read their watchdog settings before they call it.
func init() {
	if os.Getenv(hasParentVariable) != "" {
		updatePIDVariables()
	}
	for _, name := range []string{"WATCHDOG_USEC", "WATCHDOG_PID"} {
		if value, isSet := os.LookupEnv(name); isSet {
			watchdogVariables[name] = value
		}
	}
}

// updatePIDVariables replaces the parent's pid with this process's in systemd's variables.
// A process ignores the settings whose pid variable names another process.
func updatePIDVariables() {
	for _, name := range []string{"WATCHDOG_PID", "SYSTEMD_EXEC_PID"} {
		if os.Getenv(name) == strconv.Itoa(os.Getppid()) {
			_ = os.Setenv(name, strconv.Itoa(os.Getpid())) // it fails only for a malformed name or value
		}
	}
}

// withWatchdogVariables calls startChild with the watchdog settings in the environment,
// which the new process inherits. sd_watchdog_enabled(3) and its ports unset them on request.
func withWatchdogVariables(startChild func() error) (err error) {
	for name, value := range watchdogVariables {
		if _, isSet := os.LookupEnv(name); !isSet {
			err = errors.Join(err, os.Setenv(name, value))
			defer os.Unsetenv(name)
		}
	}
	if err != nil {
		return err
	}
	return startChild()
}

// unsetDescriptorVariables removes the variables that describe this process's inherited
// descriptors, which neither a subprocess nor the next generation has.
func unsetDescriptorVariables() {
	for _, name := range []string{"LISTEN_PID", "LISTEN_PIDFDID", "LISTEN_FDS", "LISTEN_FDNAMES", hasParentVariable} {
		_ = os.Unsetenv(name) // it never fails on unix
	}
}
