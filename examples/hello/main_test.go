package main

import (
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/baton/baton/internal/testbed"
)

func expectGreeting(t *testing.T, url string) {
	t.Helper()
	response, err := (&http.Client{Timeout: testbed.DefaultTimeout}).Get(url)
	testbed.RequireNoError(t, err)
	defer response.Body.Close()
	testbed.Expect(t, response.Body, "Hello, world!\n")
}

func TestPrintedInstructionsWork(t *testing.T) {
	hello := testbed.StartProcess(t, exec.Command(testbed.BuildProgram(t), "-uwsgi", "127.0.0.1:0", "-http", "127.0.0.1:0"))
	expectGreeting(t, hello.Output.WaitForMatch(t, `curl (\S+)\n`))

	t.Run("nginx.conf without root", func(t *testing.T) {
		config, err := os.ReadFile("nginx.conf")
		testbed.RequireNoError(t, err)
		nginx := testbed.StartNginxFile(t, "127.0.0.1:8080",
			strings.NewReplacer("127.0.0.1:3031", hello.Output.WaitForMatch(t, `uwsgi_pass (\S+);`),
				"127.0.0.1:8000", hello.Output.WaitForMatch(t, `http://(\S+)/`)).Replace(string(config)))
		expectGreeting(t, nginx.URL+"/http/world")
		expectGreeting(t, nginx.URL+"/world")
	})

	testbed.RequireNoError(t, hello.Signal(os.Interrupt))
	testbed.Receive(t, hello.Done, "the process to exit")
	testbed.RequireNoError(t, hello.Err)
}
