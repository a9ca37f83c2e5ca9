package main

import (
	"cmp"
	"crypto/tls"
	"errors"
	"flag"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"

	"github.com/baton/baton/bench/internal/load"
	"github.com/baton/baton/internal/http1"
)

// requestFlags define the request that the load command sends, and the expected response.
type requestFlags struct {
	uwsgi, socket, method, body, thrift, expect string
	status, streamCount                         int
	insecure                                    bool
	header                                      http.Header
}

func (f *requestFlags) register(flags *flag.FlagSet) {
	flags.StringVar(&f.uwsgi, "uwsgi", "", "send uwsgi requests to this `address`; one with a slash is a unix socket")
	flags.StringVar(&f.socket, "socket", "", "connect to this `address` instead of the URL's host")
	flags.StringVar(&f.method, "X", "", "the `method` (default GET, or POST with a body)")
	flags.StringVar(&f.body, "body", "", "send this `file` as the body")
	flags.StringVar(&f.thrift, "thrift", "", "send the Thrift call in this `file`; the URL may be thrift://HOST:PORT")
	flags.StringVar(&f.expect, "expect", "", "count a response as wrong unless its body is this `file`")
	flags.IntVar(&f.status, "status", 0, "count a response as wrong unless it has this `status` (default: any 2xx)")
	flags.IntVar(&f.streamCount, "streams", 0, "use HTTP/2, with this `number` of requests on each connection (default: HTTP/1.1)")
	flags.BoolVar(&f.insecure, "insecure", false, "do not verify the server's TLS certificate")
	f.header = make(http.Header)
	flags.Func("H", "send this header, as `'Name: value'`; may be repeated", func(line string) error {
		name, value, found := strings.Cut(line, ":")
		if !found {
			return errors.New("expected a colon between the header's name and value")
		}
		f.header.Add(name, strings.TrimSpace(value))
		return http1.CheckField(name, []string{value})
	})
}

func readOptionalFile(path string) ([]byte, error) {
	if path == "" {
		return nil, nil
	}
	return os.ReadFile(path)
}

func resolveAddr(addr string) (net.Addr, error) {
	if strings.Contains(addr, "/") {
		return &net.UnixAddr{Net: "unix", Name: addr}, nil
	}
	return net.ResolveTCPAddr("tcp", addr)
}

// buildTarget returns the target for rawURL, and a display name without the URL's password and query.
func (f *requestFlags) buildTarget(rawURL string) (t load.Target, name string, err error) {
	ports := map[string]string{"http": "80", "https": "443", "thrift": "9090"}
	u, err := url.Parse(rawURL)
	if err != nil || u.Host == "" || ports[u.Scheme] == "" {
		return t, "", errors.New("the URL must start with http://, https:// or thrift://, and have a host")
	}
	if f.streamCount < 0 || f.streamCount > maxInFlight {
		return t, "", fmt.Errorf("-streams is %d; it must be from 0 to %d", f.streamCount, maxInFlight)
	}
	if f.streamCount > 0 && (f.uwsgi != "" || u.Scheme == "thrift") {
		return t, "", errors.New("-streams selects HTTP/2, so it cannot be used with -uwsgi or a thrift:// URL")
	}
	body, bodyErr := readOptionalFile(cmp.Or(f.thrift, f.body))
	expected, expectErr := readOptionalFile(f.expect)
	t.Addr, err = resolveAddr(cmp.Or(f.uwsgi, f.socket, net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), ports[u.Scheme]))))
	err = errors.Join(bodyErr, expectErr, err)
	if err != nil {
		return t, "", err
	}
	if _, err := load.ParseThriftMessage(body); err != nil && (f.thrift != "" || u.Scheme == "thrift") {
		return t, "", fmt.Errorf("-thrift must name a file with one call, as the record command saves it: %w", err)
	}
	name = (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String()
	if u.Scheme == "thrift" {
		t.Request, t.NewValidator = body, load.NewThriftValidator
		if expected != nil {
			t.NewValidator = load.NewExactValidatorFactory(expected, false)
		}
		return t, name, nil
	}
	request := f.buildRequest(u, body)
	expectation := load.HTTPExpectation{Status: f.status, Body: expected, IsHead: request.Method == http.MethodHead, ExpectsClose: f.uwsgi != ""}
	if f.thrift != "" {
		expectation.CheckBody = load.CheckThriftReply
	}
	t.NewValidator = expectation.NewValidator
	if f.uwsgi != "" {
		t.Request, err = load.EncodeUWSGI(request, body)
		return t, name + " over uwsgi", err
	}
	if u.Scheme == "https" {
		t.TLS = &tls.Config{ServerName: u.Hostname(), InsecureSkipVerify: f.insecure}
	}
	if f.streamCount > 0 {
		t.HTTP2 = &load.HTTP2Exchange{Request: request, Body: body, StreamCount: f.streamCount, Expected: expectation}
		return t, name + " over HTTP/2", nil
	}
	t.Request, err = load.EncodeHTTP(request, body)
	return t, name, err
}

func (f *requestFlags) buildRequest(u *url.URL, body []byte) *http.Request {
	request := &http.Request{Method: cmp.Or(f.method, http.MethodGet), URL: u, Header: f.header, Host: cmp.Or(f.header.Get("Host"), u.Host)}
	if body != nil {
		request.Method = cmp.Or(f.method, http.MethodPost)
	}
	if password, _ := u.User.Password(); u.User != nil {
		request.SetBasicAuth(u.User.Username(), password)
	}
	if f.thrift != "" && request.Header.Get("Content-Type") == "" {
		request.Header.Set("Content-Type", load.ThriftContentType)
	}
	return request
}
