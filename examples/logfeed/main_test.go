package main

import (
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/baton/baton/internal/testbed"
)

func TestLogfeedDeliversNginxAccessLog(t *testing.T) {
	source, err := os.ReadFile("main.go")
	testbed.RequireNoError(t, err)
	program, dir := testbed.BuildProgram(t), testbed.NewShortTempDir(t)
	nginx := testbed.StartNginx(t, testbed.NginxConfig{
		HTTP: string(regexp.MustCompile(`log_format.*`).Find(source)), Server: "access_log " + dir + "/log feed; return 418;",
	})
	response, err := http.Get(nginx.URL + "/tea")
	testbed.RequireNoError(t, err)
	defer response.Body.Close()
	var logged []byte
	testbed.WaitUntil(t, "nginx has written the access log", func() bool { logged, _ = os.ReadFile(dir + "/log"); return len(logged) > 0 })

	publish := exec.Command(program, "publish", "-addr", "ipc://"+dir+"/s")
	input, err := publish.StdinPipe()
	testbed.RequireNoError(t, err)
	publisher, subscriber := testbed.StartProcess(t, publish), testbed.StartProcess(t, exec.Command(program, "subscribe", "-addr", "ipc://"+dir+"/s"))
	testbed.Send(t, input, "no JSON\n")
	publisher.Output.WaitForText(t, "line 1:")
	testbed.WaitUntil(t, "the entry is printed", func() bool {
		testbed.Send(t, input, logged)
		return strings.Contains(subscriber.Output.String(), `["418" "127.0.0.1" "GET /tea HTTP/1.1"]`)
	})
}
