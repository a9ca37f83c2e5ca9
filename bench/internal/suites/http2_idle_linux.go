package suites

import (
	"errors"
	"net/http"
	"net/url"
	"strconv"

	"github.com/baton/baton/bench/internal/harness"
	"github.com/baton/baton/bench/internal/report"
	"github.com/baton/baton/bench/internal/servers"
	"github.com/baton/baton/internal/testbed"
)

func runHTTP2IdleTable(s *harness.Session) error {
	size, connCount := servers.BodySizes[0], s.SelectByMode(2000, 1000, 100)
	return s.RunTable("each idle connection, cleartext", func(t *report.Table) error {
		err := s.WithServers(listHTTP2Implementations(strconv.Itoa(size), false), "tcp", s.ServerCore, func(instances []harness.Instance) (err error) {
			for _, inst := range instances {
				err = errors.Join(err, harness.MeasureIdleConns(t, inst, connCount, func() (*http.ClientConn, error) { return dialAndRequestHTTP2(s, inst, size) }))
			}
			return err
		})
		for _, row := range []string{nativeRow, httpHandlerRow} {
			t.CheckRatioAtMost(harness.BytesColumn, row, 0.25, stdHTTPRow)
			t.CheckBelow(harness.GoroutinesColumn, row, 0.01)
		}
		return err
	})
}

// dialAndRequestHTTP2 returns a connection that has completed one request with a browser's headers, which the
// server keeps in its HPACK dynamic table.
func dialAndRequestHTTP2(s *harness.Session, inst harness.Instance, size int) (*http.ClientConn, error) {
	conn, err := (&http.Transport{Protocols: testbed.NewHTTP2Protocols()}).NewClientConn(s.Ctx, "http", inst.Addr.String())
	if err != nil {
		return nil, err
	}
	call := servers.NewRoundTripCall(conn, &url.URL{Scheme: "http", Host: "localhost", Path: "/hello"}, servers.NewBrowserHeader(), servers.NewBody(size))
	if err := call(); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return conn, nil
}
