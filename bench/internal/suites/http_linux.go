package suites

import (
	"bufio"
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/baton/baton/bench/internal/harness"
	"github.com/baton/baton/bench/internal/load"
	"github.com/baton/baton/bench/internal/report"
	"github.com/baton/baton/bench/internal/servers"
)

func formatHTTPRequest(headers [][2]string) []byte {
	var request strings.Builder
	request.WriteString("GET /hello HTTP/1.1\r\nHost: localhost\r\n")
	for _, field := range headers {
		request.WriteString(field[0] + ": " + field[1] + "\r\n")
	}
	return []byte(request.String() + "\r\n")
}

var curlHeaders = [][2]string{{"User-Agent", "curl/7.88.1"}, {"Accept", "*/*"}}

func listHTTPImplementations(size int) []harness.Implementation {
	return []harness.Implementation{
		{Label: syscallOnlyRow, Server: servers.FormatSizedName("http/syscall-only", size)},
		{Label: nativeRow, Server: servers.FormatSizedName("http/native", size)},
		{Label: httpHandlerRow, Server: servers.FormatSizedName("http/handler", size)},
		{Label: fasthttpRow, Server: servers.FormatSizedName("http/fasthttp", size)},
		{Label: fibRow, Server: servers.FormatSizedName("http/fib", size)},
		{Label: hertzRow, Server: servers.FormatSizedName("http/hertz", size)},
		{Label: stdHTTPRow, Server: servers.FormatSizedName("http/std", size)},
	}
}

func runHTTPSuite(s *harness.Session) error {
	smallBodyBytes := servers.BodySizes[0]
	err := runHTTPSaturatedTable(s, smallBodyBytes, "curl's", curlHeaders)
	for _, size := range servers.BodySizes {
		err = errors.Join(err, runHTTPSaturatedTable(s, size, "a browser's", servers.BrowserHeaders))
	}
	return errors.Join(err, runHTTPIdleTable(s), runNginxTable(s), runWrkTable(s))
}

func runHTTPSaturatedTable(s *harness.Session, size int, headerSetName string, headers [][2]string) error {
	request, body := formatHTTPRequest(headers), servers.NewBody(size)
	return s.RunTable(fmt.Sprintf("server, %d-byte body, %s headers", size, headerSetName), func(t *report.Table) error {
		err := s.MeasureKeepAlive(t, listHTTPImplementations(size), servers.SelectConcurrency(size), request, func(k *load.KeepAliveConns) error { return k.ReadResponses(body) })
		t.CheckRatioAtMost(harness.CPUColumn, nativeRow, 1, fibRow)
		t.CheckRatioAtMost(harness.CPUColumn, nativeRow, 1, hertzRow)
		if size == servers.BodySizes[0] {
			t.CheckRatioAtMost(harness.CPUColumn, nativeRow, 1.25, syscallOnlyRow)
			t.CheckRatioAtLeast(harness.CPUColumn, fasthttpRow, 1.5, nativeRow)
			t.CheckRatioAtLeast(harness.CPUColumn, stdHTTPRow, 2, httpHandlerRow)
		} else {
			t.CheckRatioAtLeast(harness.CPUColumn, fasthttpRow, 1, nativeRow)
			t.CheckRatioAtLeast(harness.CPUColumn, stdHTTPRow, 1, httpHandlerRow)
		}
		return err
	})
}

func runHTTPIdleTable(s *harness.Session) error {
	size, connCount := servers.BodySizes[0], s.SelectUnlessQuick(4000, 300)
	return s.RunTable("each idle connection", func(t *report.Table) error {
		tlsImplementation := harness.Implementation{Label: httpHandlerRow + ", TLS", Server: servers.FormatSizedName("https/handler", size)}
		err := s.WithServers(append(listHTTPImplementations(size)[1:], tlsImplementation), "tcp", s.ServerCore, func(instances []harness.Instance) (err error) {
			for _, inst := range instances {
				err = errors.Join(err, harness.MeasureIdleConns(t, inst, connCount, func() (net.Conn, error) { return dialAndRequest(inst, size) }))
			}
			return err
		})
		for _, row := range []string{nativeRow, httpHandlerRow} {
			t.CheckBelow(harness.BytesColumn, row, 500)
			t.CheckBelow(harness.GoroutinesColumn, row, 0.01)
		}
		return err
	})
}

// dialAndRequest returns a connection that has completed one request.
func dialAndRequest(inst harness.Instance, size int) (net.Conn, error) {
	conn, err := net.Dial("tcp", inst.Addr.String())
	if err != nil {
		return nil, err
	}
	if strings.Contains(inst.Server, "https/") {
		conn = tls.Client(conn, &tls.Config{InsecureSkipVerify: true}) // the child process generated a self-signed certificate
	}
	err = conn.SetDeadline(time.Now().Add(10 * time.Second))
	if err == nil {
		_, err = conn.Write(formatHTTPRequest(servers.BrowserHeaders))
	}
	var response *http.Response
	if err == nil {
		response, err = http.ReadResponse(bufio.NewReader(conn), nil)
	}
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	defer response.Body.Close()
	if body, err := io.ReadAll(response.Body); err != nil || !bytes.Equal(body, servers.NewBody(size)) {
		return nil, errors.Join(err, fmt.Errorf("unexpected response body %.100q", body), conn.Close())
	}
	return conn, nil
}
