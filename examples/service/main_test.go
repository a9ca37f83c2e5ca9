package main

import (
	"bufio"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

const ephemeralAddr = "127.0.0.1:0"

func TestService(t *testing.T) {
	program := testbed.BuildProgram(t)
	for name, test := range map[string]func(*testing.T, string){
		"listens only on the configured socket":    testOneSocket,
		"nginx.conf works without root":            testNginx,
		"a restart loses no upload or event":       testRestart,
		"health fails during the drain delay":      testDrainDelay,
		"only streams are exempt from the timeout": testTimeout,
		"health passes under overload":             testOverload,
		"log records have the request id":          testRequestID,
		"invalid requests are rejected":            testBadRequests,
		"prefix, metrics and stats":                testOptions,
		"systemd accepts the units":                testUnits,
	} {
		t.Run(name, func(t *testing.T) { test(t, program) })
	}
}

func testOneSocket(t *testing.T, program string) {
	socket := filepath.Join(testbed.NewShortTempDir(t), "socket")
	s := startService(t, program, "-uwsgi", socket)
	c := client{t, "http://notes", &uwsgi.Transport{Network: "unix", Addr: socket}}
	c.fetchBody(200, "GET", "/healthz", "")
	expectContains(t, c.fetchBody(200, "GET", "/notes/"+c.createNote(), ""), "milk")
	s.sendSignal(syscall.SIGTERM)
	testbed.Receive(t, s.exited, "the process to exit")
	if n := strings.Count(s.log.String(), "listening"); n != 1 {
		t.Errorf("the service listened on %d addresses, expected 1", n)
	}
}

func testOverload(t *testing.T, program string) {
	s := startService(t, program, "-uwsgi", ephemeralAddr, "-max-in-flight", "1")
	c := client{t, "http://notes", &uwsgi.Transport{Addr: s.waitForAddr(1)}}
	c.sendRequest(200, "GET", "/events", nil)
	c.fetchBody(503, "GET", "/notes", "")
	c.fetchBody(200, "GET", "/healthz", "")
}

func testRequestID(t *testing.T, program string) {
	s := startService(t, program, "-uwsgi", ephemeralAddr)
	c := client{t, "http://notes", &uwsgi.Transport{Addr: s.waitForAddr(1)}}
	for sentID, isKept := range map[string]bool{"from-nginx": true, "": false, strings.Repeat("x", 65): false} {
		id := c.sendRequest(404, "GET", "/missing", nil, "X-Request-Id", sentID).Header.Get("X-Request-Id")
		if id == "" || (id == sentID) != isKept {
			t.Fatalf("the response has X-Request-Id %q for %q", id, sentID)
		}
		s.log.WaitForMatch(t, `(status=404 .*request_id=`+id+`)`)
	}
}

// readEvent returns the id and data of the next server-sent event.
func readEvent(t *testing.T, lines *bufio.Scanner) (id, data string) {
	t.Helper()
	for lines.Scan() {
		switch field, value, _ := strings.Cut(lines.Text(), ": "); field {
		case "id":
			id = value
		case "data":
			return id, value
		}
	}
	t.Fatalf("the stream ended before an event: %v", lines.Err())
	return "", ""
}

func testNginx(t *testing.T, program string) {
	s := startService(t, program, "-uwsgi", ephemeralAddr, "-http", ephemeralAddr)
	config, err := os.ReadFile("nginx.conf")
	testbed.RequireNoError(t, err)
	nginx := testbed.StartNginxFile(t, "127.0.0.1:8080",
		strings.NewReplacer("127.0.0.1:3031", s.waitForAddr(1), "127.0.0.1:8000", s.waitForAddr(2)).Replace(string(config)))
	content := string(testbed.NewPayload(1, 3<<20))
	for _, route := range []string{"", "/http"} {
		c := client{t, nginx.URL + route, nil}
		events := bufio.NewScanner(c.sendRequest(200, "GET", "/events", nil).Body)
		id := c.createNote()
		_, data := readEvent(t, events)
		expectContains(t, data, id)
		path := "/notes/" + id + "/attachments/a.bin"
		c.fetchBody(204, "PUT", path, content)
		testbed.Expect(t, c.sendRequest(200, "GET", path, nil).Body, content)
		testbed.Expect(t, c.sendRequest(206, "GET", path, nil, "Range", "bytes=100-199").Body, content[100:200])
		expectContains(t, c.fetchBody(200, "GET", "/notes", ""), id+`","text":"milk","attachments":["a.bin"]`)
	}
}

// beginUpload returns a connection whose upload handler is running and waits for a body of four bytes.
func beginUpload(t *testing.T, addr, path string) net.Conn {
	resolved, err := net.ResolveTCPAddr("tcp", addr)
	testbed.RequireNoError(t, err)
	conn := testbed.Dial(t, resolved)
	testbed.Send(t, conn, "PUT "+path+" HTTP/1.1\r\nHost: notes\r\nExpect: 100-continue\r\nContent-Length: 4\r\n\r\n")
	testbed.Expect(t, conn, "HTTP/1.1 100 Continue\r\n\r\n")
	return conn
}

func testRestart(t *testing.T, program string) {
	s := startService(t, program, "-uwsgi", ephemeralAddr, "-http", ephemeralAddr)
	c := client{t, "http://notes", &uwsgi.Transport{Addr: s.waitForAddr(1)}}
	stream := c.sendRequest(200, "GET", "/events", nil).Body
	path := "/notes/" + c.createNote() + "/attachments/late"
	lastID, _ := readEvent(t, bufio.NewScanner(stream))
	upload := beginUpload(t, s.waitForAddr(2), path)

	s.sendSignal(syscall.SIGHUP)
	_, err := io.Copy(io.Discard, stream) // the old process ends the stream when it drains
	testbed.RequireNoError(t, err)
	c.fetchBody(404, "GET", path, "")
	testbed.Send(t, upload, "body")
	testbed.Expect(t, upload, "HTTP/1.1 204")
	expectContains(t, c.fetchBody(200, "GET", path, ""), "body")
	_, data := readEvent(t, bufio.NewScanner(c.sendRequest(200, "GET", "/events", nil, "Last-Event-ID", lastID).Body))
	expectContains(t, data, `"attachment":"late"`)
}

func testDrainDelay(t *testing.T, program string) {
	s := startService(t, program, "-http", ephemeralAddr, "-drain-delay", "1h")
	c := client{t, "http://" + s.waitForAddr(1), nil}
	c.fetchBody(200, "GET", "/healthz", "")
	s.sendSignal(syscall.SIGTERM)
	s.log.WaitForText(t, "health checks now fail")
	c.fetchBody(503, "GET", "/healthz", "")
	c.createNote()
}

func testTimeout(t *testing.T, program string) {
	data := t.TempDir()
	notes, err := openStore(data)
	testbed.RequireNoError(t, err)
	created, err := notes.createNote("milk")
	testbed.RequireNoError(t, err)
	s := startService(t, program, "-http", ephemeralAddr, "-timeout", "100ms", "-data", data)
	events := client{t, "http://" + s.waitForAddr(1), nil}.sendRequest(200, "GET", "/events", nil).Body
	upload := beginUpload(t, s.waitForAddr(1), "/notes/"+created.ID+"/attachments/slow")

	stalled := testbed.Dial(t, upload.RemoteAddr())
	testbed.Send(t, stalled, "POST /notes HTTP/1.1\r\nHost: notes\r\nContent-Length: 4\r\n\r\n")
	testbed.Expect(t, stalled, "HTTP/1.1 504")
	testbed.Send(t, upload, "body")
	testbed.Expect(t, upload, "HTTP/1.1 204")
	_, text := readEvent(t, bufio.NewScanner(events))
	expectContains(t, text, "slow")
}

func testBadRequests(t *testing.T, program string) {
	s := startService(t, program, "-http", ephemeralAddr)
	c := client{t, "http://" + s.waitForAddr(1), nil}
	c.fetchBody(400, "POST", "/notes", "{")
	c.fetchBody(413, "POST", "/notes", strings.Repeat(" ", maxNoteBytes+1))
	c.fetchBody(404, "PUT", "/notes/none/attachments/a", "body")
	c.fetchBody(400, "PUT", "/notes/"+c.createNote()+"/attachments/.hidden", "body")
	c.sendRequest(400, "GET", "/events", nil, "Last-Event-ID", "3")
	s.log.WaitForText(t, "status=413")
}

func testOptions(t *testing.T, program string) {
	s := startService(t, program, "-http", ephemeralAddr, "-stats", ephemeralAddr, "-metrics", ephemeralAddr, "-prefix", "/api")
	c := client{t, "http://" + s.waitForAddr(1), nil}
	c.fetchBody(200, "GET", "/healthz", "")
	c.fetchBody(404, "GET", "/notes", "")
	location := c.sendRequest(201, "POST", "/api/notes", strings.NewReader(`{"text": "milk"}`)).Header.Get("Location")
	expectContains(t, c.fetchBody(200, "GET", location, ""), "milk")

	expectContains(t, client{t, "http://" + s.waitForAddr(3), nil}.fetchBody(200, "GET", "/metrics", ""), `"notes"`)
	addr, err := net.ResolveTCPAddr("tcp", s.waitForAddr(2))
	testbed.RequireNoError(t, err)
	stats, err := io.ReadAll(testbed.Dial(t, addr))
	testbed.RequireNoError(t, err)
	expectContains(t, string(stats), `"workers"`)
}

func testUnits(t *testing.T, program string) {
	if runtime.GOOS != "linux" {
		t.Skip("systemd runs only on Linux")
	}
	analyze := testbed.RequireProgram(t, "systemd-analyze", "systemd")
	dir := t.TempDir()
	args := []string{"verify"}
	for _, name := range []string{"notes.socket", "notes.service"} {
		text, err := os.ReadFile(name)
		testbed.RequireNoError(t, err)
		unit := filepath.Join(dir, name)
		testbed.RequireNoError(t, os.WriteFile(unit, []byte(strings.ReplaceAll(string(text), "/usr/local/bin/notes", program)), 0o644))
		args = append(args, unit)
	}
	if out, err := exec.Command(analyze, args...).CombinedOutput(); err != nil || strings.Contains(string(out), "notes.") {
		t.Errorf("systemd-analyze verify: %v\n%s", err, out)
	}
}
