package uwsgi_test

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

type regionKey struct{}

// A contextLogHandler adds to each record what it reads from the record's context.
type contextLogHandler struct{ slog.Handler }

func (h contextLogHandler) Handle(ctx context.Context, record slog.Record) error {
	record.Add("region", ctx.Value(regionKey{}), "uri", uwsgi.Var(new(http.Request).WithContext(ctx), "PATH_INFO"), "err", ctx.Err())
	return h.Handler.Handle(ctx, record)
}

func serveWithContextLog(t *testing.T, p wireProtocol, s *uwsgi.Server) (net.Addr, *testbed.Log) {
	t.Helper()
	log := new(testbed.Log)
	s.Logger, s.AccessLog = slog.New(contextLogHandler{log.Logger().Handler()}), &uwsgi.AccessLog{}
	s.BaseContext = context.WithValue(context.Background(), regionKey{}, "north")
	if p.http {
		return serveHTTP(t, "tcp", s), log
	}
	return testbed.Serve(t, "tcp", s), log
}

func TestLogRecordsHaveRequestContextAndAttrs(t *testing.T) {
	addID := func(ctx context.Context) { uwsgi.AddLogAttrs(ctx, slog.String("id", "a\nb")) }
	const idAttr = ` id="a\\nb"`
	for name, c := range map[string]struct {
		newHandler    func(fail func()) uwsgi.Handler
		expectedAttrs string
	}{
		"no context": {func(fail func()) uwsgi.Handler {
			return uwsgi.HandlerFunc(func(w *uwsgi.Response, _ *uwsgi.Request) {
				w.AddHeader("bad name", "1")
				fail()
			})
		}, ""},
		"native": {func(fail func()) uwsgi.Handler {
			return uwsgi.HandlerFunc(func(w *uwsgi.Response, r *uwsgi.Request) {
				addID(r.Context())
				w.AddHeader("bad name", "1")
				fail()
			})
		}, idAttr},
		"http.Handler": {func(fail func()) uwsgi.Handler {
			return uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				addID(context.WithoutCancel(r.Context()))
				w.Header().Set("Content-Length", "invalid")
				w.WriteHeader(http.StatusOK)
				fail()
			}))
		}, idAttr},
	} {
		t.Run(name, func(t *testing.T) {
			runForEachProtocol(t, func(t *testing.T, p wireProtocol) {
				resume := testbed.NewLatch(t)
				handler := c.newHandler(func() { resume.Wait(); panic("requested by the test") })
				addr, log := serveWithContextLog(t, p, &uwsgi.Server{Handler: handler, RequestTimeout: 200 * time.Millisecond})
				dialAndSend(t, addr, p.formatHeader("/cart", 0))
				suffix := `.*` + c.expectedAttrs + ` region=north uri=/cart err=<nil>\n)`
				log.WaitForMatch(t, `(response header dropped`+suffix)
				log.WaitForMatch(t, `(exceeded RequestTimeout`+suffix)
				resume.Open()
				log.WaitForMatch(t, `(handler panicked`+suffix)
				log.WaitForMatch(t, `(msg=request .*status=504`+suffix)
			})
		})
	}
}

func TestLogRecordOfInvalidRequestHasContext(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, p wireProtocol) {
		addr, log := serveWithContextLog(t, p, &uwsgi.Server{Handler: uwsgi.HandlerFunc(writeHello)})
		roundTrip(t, addr, "NOT A REQUEST\r\n\r\n").expect(t, http.StatusBadRequest, "")
		log.WaitForMatch(t, `(request rejected.* region=north uri="")`)
		log.WaitForMatch(t, `(status=400.* region=north uri="")`)
	})
}

func TestAddLogAttrsFromConcurrentGoroutinesAffectsOnlyItsRequest(t *testing.T) {
	runForEachProtocol(t, func(t *testing.T, p wireProtocol) {
		const goroutineCount = 50
		s := &uwsgi.Server{AccessLog: &uwsgi.AccessLog{}, Handler: uwsgi.HandlerFunc(func(_ *uwsgi.Response, r *uwsgi.Request) {
			if string(r.Path()) != "/attrs" {
				return
			}
			ctx := r.Context()
			var group sync.WaitGroup
			for i := range goroutineCount {
				group.Go(func() { uwsgi.AddLogAttrs(ctx, slog.Int("part"+strconv.Itoa(i), i)) })
			}
			group.Wait()
			go uwsgi.AddLogAttrs(ctx, slog.Bool("late", true))
		})}
		addr, log := p.serve(t, s)
		client := p.newDirectTarget(t, addr)
		client.do(t, "GET", "/attrs", nil)
		client.do(t, "GET", "/plain", nil)
		if record := log.WaitForMatch(t, `(path=/attrs .*)\n`); strings.Count(record, " part") != goroutineCount {
			t.Errorf("the record is %s; expected %d attributes", record, goroutineCount)
		}
		log.WaitForMatch(t, `(path=/plain .* duration=\S+)\n`)
	})
}

func TestAddLogAttrsInTimeoutExemptReachesAccessLog(t *testing.T) {
	addr, log := startServer(t, "tcp", &uwsgi.Server{
		AccessLog: &uwsgi.AccessLog{}, RequestTimeout: time.Hour,
		TimeoutExempt: func(r *uwsgi.Request) bool {
			uwsgi.AddLogAttrs(r.Context(), slog.Int("first", 1))
			return false
		},
		Handler: uwsgi.HTTP(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			uwsgi.AddLogAttrs(r.Context(), slog.Int("second", 2))
			uwsgi.AddLogAttrs(context.Background(), slog.Int("unrelated", 3))
			_, _ = io.WriteString(w, "hello")
		})),
	})
	roundTrip(t, addr, newGetPacket("/")).expect(t, http.StatusOK, "hello")
	log.WaitForText(t, " first=1 second=2\n")
}
