package httpclient_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"testing"

	"github.com/baton/baton/internal/testbed"
)

func TestProxyConnectHooksSeeRequestAndResponse(t *testing.T) {
	cert := testbed.NewCertificate(t)
	runForEachAPI(t, func(t *testing.T, c testClient) {
		origin, _ := startNetHTTPServer(t, "tcp", cert.Server, func(http.ResponseWriter, *http.Request) {})
		addr, _ := startNetHTTPServer(t, "tcp", nil, serveProxy)
		request := testRequest{url: "https://" + origin.String()}
		var headerErr, responseErr error
		var credentials, observed string
		c.TLSConfig, c.DisableKeepAlives, c.Proxy = cert.Client, true, http.ProxyURL(&url.URL{Host: addr.String()})
		c.ProxyConnectHeader = http.Header{"X-Static": {"1"}}
		c.GetProxyConnectHeader = func(_ context.Context, proxyURL *url.URL, target string) (http.Header, error) {
			return http.Header{"X-Connect": {proxyURL.Host, target}, "Proxy-Authorization": {credentials}}, headerErr
		}
		c.OnProxyConnectResponse = func(_ context.Context, proxyURL *url.URL, r *http.Request, response *http.Response) error {
			observed = fmt.Sprintln(proxyURL.Host, r.Method, r.Host, r.Header["X-Connect"], r.Header["X-Static"], response.StatusCode)
			return errors.Join(response.Body.Close(), responseErr)
		}
		for status, value := range map[int]string{200: "Basic dTpw", 407: "Basic wrong"} {
			credentials = value
			err := c.doRequest(request).err
			expected := fmt.Sprintf("%s CONNECT %s [%[1]s %[2]s] [] %d\n", addr, origin, status)
			if observed != expected || (err == nil) != (status == 200) {
				t.Errorf("observed %q with error %v, expected %q", observed, err, expected)
			}
		}
		for _, hookErr := range []*error{&responseErr, &headerErr} {
			*hookErr = errors.New("injected hook error")
			if err := c.doRequest(request).err; !errors.Is(err, *hookErr) {
				t.Errorf("error = %v, expected the hook's", err)
			}
		}
	})
}

func TestProxyAuthorizationIsSentOnce(t *testing.T) {
	runForEachAPI(t, func(t *testing.T, c testClient) {
		received := make(chan []string, 1)
		addr, _ := startNetHTTPServer(t, "tcp", nil, func(w http.ResponseWriter, r *http.Request) {
			received <- r.Header["Proxy-Authorization"]
			w.WriteHeader(http.StatusForbidden)
		})
		header := http.Header{"Proxy-Authorization": {"Bearer a"}}
		c.Proxy, c.ProxyConnectHeader = http.ProxyURL(&url.URL{Scheme: "http", Host: addr.String(), User: url.UserPassword("u", "p")}), header
		for scheme, expected := range map[string]string{"http": "Bearer a", "https": "Basic dTpw"} {
			c.doRequest(testRequest{url: scheme + "://a.test/", header: header})
			if got := testbed.Receive(t, received, "the request"); !slices.Equal(got, []string{expected}) {
				t.Errorf("%s: Proxy-Authorization = %q, expected only %q", scheme, got, expected)
			}
		}
		if header.Get("Proxy-Authorization") != "Bearer a" {
			t.Errorf("ProxyConnectHeader was changed to %v", header)
		}
	})
}
