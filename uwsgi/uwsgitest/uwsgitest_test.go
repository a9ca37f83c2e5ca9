package uwsgitest_test

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
	"github.com/baton/baton/uwsgi/uwsgitest"
)

func TestRecordAcceptsClientAndServerRequests(t *testing.T) {
	describe := uwsgi.HandlerFunc(func(w *uwsgi.Response, r *uwsgi.Request) {
		w.SetStatus(http.StatusCreated)
		w.AddHeader("X-Method", string(r.Method()))
		_, _ = fmt.Fprintf(w, "%s %s://%s%s?%s ", r.Var("REMOTE_ADDR"), r.Var("REQUEST_SCHEME"), r.Header("Host"), r.Path(), r.Query())
		_, _ = io.Copy(w, r)
	})
	outgoing, err := http.NewRequest(http.MethodPut, "/c", strings.NewReader("sized"))
	testbed.RequireNoError(t, err)
	for expected, request := range map[string]*http.Request{
		"192.0.2.1 http://example.com/a b?q=1 ":  httptest.NewRequest(http.MethodGet, "/a%20b?q=1", nil),
		"192.0.2.1 https://shop.test/b? unsized": httptest.NewRequest(http.MethodPost, "https://shop.test/b", io.MultiReader(strings.NewReader("unsized"))),
		"127.0.0.1 http://example.com/c? sized":  outgoing,
	} {
		url := *request.URL
		got, err := uwsgitest.Record(describe, request, nil)
		testbed.RequireNoError(t, err)
		if got.Code != http.StatusCreated || got.Body.String() != expected || got.Result().Header.Get("X-Method") != request.Method {
			t.Errorf("the response is %d %v %q; expected %q", got.Code, got.Header(), got.Body, expected)
		}
		if *request.URL != url {
			t.Errorf("the caller's URL became %v", request.URL)
		}
	}
}

func TestRecordReportsTruncatedResponse(t *testing.T) {
	_, err := uwsgitest.Record(uwsgi.HandlerFunc(func(w *uwsgi.Response, _ *uwsgi.Request) {
		_, _ = w.WriteString("part")
		_ = w.Flush()
		panic(http.ErrAbortHandler)
	}), httptest.NewRequest(http.MethodGet, "/", nil), nil)
	if err == nil {
		t.Fatal("Record returned no error for a truncated response")
	}
}

func runForEachProtocol(t *testing.T, test func(t *testing.T, newServer func(uwsgi.Handler) *uwsgitest.Server)) {
	t.Run("uwsgi", func(t *testing.T) { testbed.CheckLeaks(t); test(t, uwsgitest.NewServer) })
	t.Run("http", func(t *testing.T) { testbed.CheckLeaks(t); test(t, uwsgitest.NewHTTPServer) })
}

func TestNewHTTPServerServesAnyClient(t *testing.T) {
	testbed.CheckLeaks(t)
	s := uwsgitest.NewHTTPServer(uwsgi.HandlerFunc(func(w *uwsgi.Response, r *uwsgi.Request) { _, _ = w.Write(r.Header("Host")) }))
	defer s.Close()
	otherURL := "http://" + testbed.Listen(t, "tcp").Addr().String() // nothing serves it
	s.Client().Timeout = testbed.DefaultTimeout
	for url, client := range map[string]*http.Client{
		s.URL:    {Transport: &http.Transport{DisableKeepAlives: true}},
		otherURL: s.Client(),
	} {
		response, err := client.Get(url)
		testbed.RequireNoError(t, err)
		testbed.Expect(t, response.Body, strings.TrimPrefix(url, "http://"))
		testbed.RequireNoError(t, response.Body.Close())
	}
}

func TestServerOrdersHandlerForRaceDetector(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, newServer func(uwsgi.Handler) *uwsgitest.Server) {
		calls := 0
		s := newServer(uwsgi.HandlerFunc(func(w *uwsgi.Response, _ *uwsgi.Request) {
			_ = w.Flush()
			calls++
		}))
		defer s.Close()
		for range 20 {
			calls = 0
			response, err := s.Client().Get(s.URL)
			testbed.RequireNoError(t, err)
			testbed.ExpectEOF(t, response.Body)
			if calls != 1 {
				t.Fatalf("the handler ran %d times", calls)
			}
		}
	})
}

func TestCloseEndsAStreamAndWaitsForItsHandler(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, newServer func(uwsgi.Handler) *uwsgitest.Server) {
		returned := false
		s := newServer(uwsgi.HandlerFunc(func(w *uwsgi.Response, r *uwsgi.Request) {
			_ = w.Flush()
			<-r.Context().Done()
			returned = true
		}))
		response, err := s.Client().Get(s.URL)
		testbed.RequireNoError(t, err)
		defer response.Body.Close()
		s.Close()
		if !returned {
			t.Fatal("Close returned before the handler")
		}
	})
}

func TestNewHTTPServerServesHTTP2ByPriorKnowledge(t *testing.T) {
	server := uwsgitest.NewHTTPServer(uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.Proto) })))
	defer server.Close()
	for expected, client := range map[string]*http.Client{"HTTP/1.1": server.Client(), "HTTP/2.0": testbed.NewHTTP2Client(t, nil)} {
		response, err := client.Get(server.URL)
		testbed.RequireNoError(t, err)
		testbed.Expect(t, response.Body, expected)
		testbed.RequireNoError(t, response.Body.Close())
	}
}
