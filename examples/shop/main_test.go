package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/baton/baton/internal/testbed"
)

func TestInstancesProcessOrdersAcrossLeaderExit(t *testing.T) {
	program, redis := testbed.BuildProgram(t), "-redis="+testbed.StartRedis(t)
	testbed.RequireNoError(t, exec.Command(program, redis, "-upload", "shop.ini").Run())
	file, err := os.ReadFile("nginx.conf")
	testbed.RequireNoError(t, err)
	conf := string(file)
	var shops []*testbed.Process
	for _, defaultAddr := range []string{"127.0.0.1:3031", "127.0.0.1:3032"} {
		addr := testbed.FindFreeAddr(t, "unix")
		shops = append(shops, testbed.StartProcess(t, exec.Command(program, redis, "-addr", addr.String())))
		conf = strings.Replace(conf, defaultAddr, testbed.FormatUpstream(addr), 1)
		testbed.WaitForListener(t, addr)
		shops[0].Output.WaitForText(t, "leading")
	}
	shops[1].Output.WaitForText(t, "200ms, from the store [shop]")
	upstream, server, _ := strings.Cut(conf, "server {\n    listen 127.0.0.1:8080;")
	nginx := testbed.StartNginx(t, testbed.NginxConfig{HTTP: upstream, Server: strings.TrimSuffix(server, "}\n")})

	postOrder := func(n int) {
		response, err := http.Post(nginx.URL+"/orders/ann", "text/plain", strings.NewReader(strconv.Itoa(n)))
		testbed.RequireNoError(t, err)
		response.Body.Close()
		if response.StatusCode != http.StatusAccepted {
			t.Fatalf("POST of order %d: got %s, expected 202", n, response.Status)
		}
	}
	waitForStatus := func(status string) {
		testbed.WaitUntil(t, status, func() bool {
			response, err := http.Get(nginx.URL + "/status")
			testbed.RequireNoError(t, err)
			defer response.Body.Close()
			body, _ := io.ReadAll(response.Body)
			return string(body) == status+"\n"
		})
	}
	for n := range 20 {
		postOrder(n + 1)
	}
	waitForStatus(`{"instances":2,"sales":20}`)
	testbed.RequireNoError(t, shops[0].Signal(syscall.SIGTERM))
	testbed.Receive(t, shops[0].Done, "the leader's exit")
	postOrder(21)
	waitForStatus(`{"instances":1,"sales":21}`)
	for n := 1; n <= 21; n++ {
		testbed.WaitUntil(t, "each order was processed in sequence", func() bool {
			return slices.ContainsFunc(shops, func(p *testbed.Process) bool {
				return strings.Contains(p.Output.String(), fmt.Sprintf(`order %d: "%d"`, n, n))
			})
		})
	}
}
