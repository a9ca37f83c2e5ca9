package lifecycle_test

import (
	"net"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/baton/baton/internal/testbed"
)

func TestRunReportsStartupErrorAndRemovesFiles(t *testing.T) {
	t.Parallel()
	passSocket := func(s *service, conn any) {
		file, err := conn.(interface{ File() (*os.File, error) }).File()
		testbed.RequireNoError(s.t, err)
		s.cmd.ExtraFiles, s.cmd.Env = []*os.File{file}, append(s.cmd.Env, "LISTEN_FDS=1")
	}
	for expected, misconfigure := range map[string]func(*service){
		"no endpoint has an address":   func(s *service) { s.Addr = "" },
		"has no Server":                func(s *service) { s.Protocol = noServer },
		"sets Endpoint.HTTP":           func(s *service) { s.Protocol, s.SetHTTP = batonThrift, true },
		"missing port":                 func(s *service) { s.Addr = "app.sock" },
		"address already in use":       func(s *service) { s.Addr = testbed.Listen(s.t, "tcp").Addr().String() },
		"another server is listening":  func(s *service) { s.Addr = testbed.Listen(s.t, "unix").Addr().String() },
		"cannot write the pid file":    func(s *service) { s.PIDFile = s.path("missing/pid") },
		"invalid proxy":                func(s *service) { s.setFault(faultServeError) },
		"Options.RestartSignal is 15":  func(s *service) { s.RestartSignal = syscall.SIGTERM },
		"only once":                    func(s *service) { s.RunTwice = true },
		"no endpoint has that address": func(s *service) { s.passActivatedSocket("tcp") },
		"set Endpoint.Addr to that":    func(s *service) { s.passActivatedSocket("tcp"); s.Addr = s.path("missing/socket") },
		"its type is not SOCK_STREAM":  func(s *service) { passSocket(s, s.listenForNotifications()) },
		"it is a connected socket": func(s *service) {
			conn, err := net.Dial("tcp", testbed.Listen(s.t, "tcp").Addr().String())
			testbed.RequireNoError(s.t, err)
			defer conn.Close()
			passSocket(s, conn)
		},
	} {
		t.Run(expected, func(t *testing.T) {
			s := newService(t, "unix", config{})
			misconfigure(s)
			s.startProcess()
			s.waitForExit()
			if got := s.log.WaitForMatch(t, `returned (.*)\n`); !strings.HasPrefix(got, "lifecycle: ") || !strings.Contains(got, expected) {
				t.Errorf("Run returned %q", got)
			}
			expectFile(t, s.path("socket"), false)
			expectFile(t, s.PIDFile, false)
		})
	}
}
