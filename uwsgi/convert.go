package uwsgi

import (
	"cmp"
	"context"
	"crypto/tls"
	"log"
	"log/slog"
	"maps"
	"math"
	stdnet "net"
	"net/http"
	"os"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/baton/baton/internal/http1"
	"github.com/baton/baton/internal/http2conn"
	"github.com/baton/baton/internal/limit"
)

// headerSizeAllowance is how far net/http lets a header section exceed its MaxHeaderBytes.
const headerSizeAllowance = 4096

// NewServerFrom returns a Server with the handler, timeouts, limits, TLS configuration, protocols and hooks of
// source, and with net/http's meaning for each. A setting that it cannot honour makes serving fail with an error
// that names the field. The result's fields may be changed until it serves, and later changes to source have no effect.
//
// The result's Serve and ListenAndServe serve uwsgi. For net/http's methods, use AsHTTPServer:
//
//	server := uwsgi.NewServerFrom(&http.Server{Addr: ":8080", Handler: mux}).AsHTTPServer()
//	log.Fatal(server.ListenAndServe())
//
// On the result, BodyTimeout and WriteTimeout limit a whole request and a whole response, as net/http's ReadTimeout and
// WriteTimeout do. Its BaseContext, if set, replaces source.BaseContext. source is the value of http.ServerContextKey.
//
// Shutdown also shuts down source, which starts the functions of its RegisterOnShutdown. In turn, source.Shutdown starts
// the result's shutdown, but does not wait for it.
func NewServerFrom(source *http.Server) *Server {
	s := &Server{
		Handler:        HTTP(source.Handler),
		Logger:         convertErrorLog(source.ErrorLog),
		TLSConfig:      source.TLSConfig,
		Protocols:      convertProtocols(source),
		HTTP2:          source.HTTP2,
		ConnContext:    source.ConnContext,
		ConnState:      source.ConnState,
		HeadTimeout:    convertTimeout(cmp.Or(source.ReadHeaderTimeout, source.ReadTimeout)),
		IdleTimeout:    convertTimeout(cmp.Or(source.IdleTimeout, source.ReadTimeout)),
		BodyTimeout:    convertTimeout(source.ReadTimeout),
		WriteTimeout:   convertTimeout(source.WriteTimeout),
		MinBodyRate:    -1,
		MaxHeaderBytes: cmp.Or(max(source.MaxHeaderBytes, 0), http.DefaultMaxHeaderBytes),
		source: sourceSettings{
			server:              source,
			addr:                source.Addr,
			baseContext:         source.BaseContext,
			maxHeaderValueCount: cmp.Or(max(source.MaxHeaderValueCount, 0), http.DefaultMaxHeaderValueCount),
			passesOptions:       source.DisableGeneralOptionsHandler,
			err:                 http2conn.CheckTLSNextProto("uwsgi: http.Server.TLSNextProto", filterTLSNextProto(source)),
		},
	}
	s.SetKeepAlivesEnabled(!hasKeepAlivesDisabled(source))
	source.RegisterOnShutdown(func() {
		if s.shutdownHooksStarted.CompareAndSwap(false, true) {
			_ = s.Shutdown(context.Background()) // only its context can make it fail
		}
	})
	return s
}

// sourceSettings are the settings of an http.Server for which Server has no field. They are zero without NewServerFrom.
type sourceSettings struct {
	server              *http.Server
	addr                string
	baseContext         func(stdnet.Listener) context.Context
	maxHeaderValueCount int
	passesOptions       bool  // "OPTIONS *" goes to the handler
	err                 error // names a setting that cannot be honoured
}

// applySource gives s.config net/http's meaning of the settings.
func (s *Server) applySource() {
	c := &s.config
	c.followsNetHTTP, c.passesOptions = true, s.source.passesOptions
	c.totalReadTimeout, c.totalWriteTimeout = s.BodyTimeout, s.WriteTimeout
	c.headerLimits = http1.Limits{
		MaxBytes:      min(c.headerLimits.GetMaxBytes(), math.MaxInt32-headerSizeAllowance) + headerSizeAllowance,
		MaxValueCount: s.source.maxHeaderValueCount,
	}
}

// getHandshakeTimeout returns the least of c's total timeouts and headTimeout, which may be disabled.
func (c *config) getHandshakeTimeout(headTimeout time.Duration) time.Duration {
	return min(limit.ResolveDuration(headTimeout, limit.NoTimeout),
		limit.ResolveDuration(c.totalReadTimeout, limit.NoTimeout), limit.ResolveDuration(c.totalWriteTimeout, limit.NoTimeout))
}

// convertTimeout converts a timeout of net/http, for which zero means none.
func convertTimeout(timeout time.Duration) time.Duration { return cmp.Or(timeout, -1) }

// convertErrorLog returns a logger that prints each record as one line of errorLog, or nil if that is nil.
func convertErrorLog(errorLog *log.Logger) *slog.Logger {
	if errorLog == nil {
		return nil
	}
	omitTime := func(groups []string, attr slog.Attr) slog.Attr { // errorLog's flags add one
		if len(groups) == 0 && attr.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return attr
	}
	output := writerFunc(func(line []byte) (int, error) { return len(line), errorLog.Output(1, string(line)) })
	return slog.New(slog.NewTextHandler(output, &slog.HandlerOptions{ReplaceAttr: omitTime}))
}

// convertProtocols applies the ways to disable HTTP/2 that are older than http.Server.Protocols.
func convertProtocols(source *http.Server) *http.Protocols {
	_, hasHTTP2Entry := source.TLSNextProto[http2conn.ALPNProtocol]
	isDisabled := source.TLSNextProto != nil || slices.Contains(strings.Split(os.Getenv("GODEBUG"), ","), "http2server=0")
	if source.Protocols != nil || hasHTTP2Entry || !isDisabled {
		return source.Protocols
	}
	protocols := new(http.Protocols)
	protocols.SetHTTP1(true)
	return protocols
}

// filterTLSNextProto returns source.TLSNextProto without its nil entries, for which net/http serves nothing.
func filterTLSNextProto(source *http.Server) map[string]tlsNextProtoFunc {
	entries := maps.Clone(source.TLSNextProto)
	maps.DeleteFunc(entries, func(_ string, serve tlsNextProtoFunc) bool { return serve == nil })
	return entries
}

type tlsNextProtoFunc = func(*http.Server, *tls.Conn, http.Handler)

// hasKeepAlivesDisabled reports whether source.SetKeepAlivesEnabled(false) has been called, for which net/http has no getter.
func hasKeepAlivesDisabled(source *http.Server) bool {
	field := reflect.ValueOf(source).Elem().FieldByName("disableKeepAlives")
	return field.IsValid() && !field.IsZero()
}
