package interop

import (
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"testing"

	"github.com/summerwind/h2spec/config"
	"github.com/summerwind/h2spec/generic"
	"github.com/summerwind/h2spec/hpack"
	"github.com/summerwind/h2spec/http2"
	"github.com/summerwind/h2spec/spec"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/uwsgi"
)

const (
	// h2specCaseCount is the number of cases that the h2spec command runs with --strict.
	h2specCaseCount  = 146
	invalidPrefaceID = "http2/3.5/2"
)

// An h2specCase has the id by which the h2spec command selects it, such as http2/6.5/1.
type h2specCase struct {
	id string
	*spec.TestCase
}

// listH2specCases returns the cases of groups and of their subgroups, the strict ones included.
func listH2specCases(groups ...*spec.TestGroup) (cases []h2specCase) {
	for _, group := range groups {
		for i, c := range slices.Concat(group.Tests, group.StrictTests) {
			cases = append(cases, h2specCase{fmt.Sprintf("%s/%d", group.ID(), i+1), c})
		}
		cases = append(cases, listH2specCases(group.Groups...)...)
	}
	return cases
}

// run returns an error if the case fails or is skipped. h2spec's own runner prints to standard
// output and may exit the process.
func (c h2specCase) run(target *config.Config) error {
	conn, err := spec.Dial(target)
	if err != nil {
		return err
	}
	defer conn.Close()
	return c.Run(target, conn)
}

// respondAfterBody keeps a stream open until its request ends. The flow control cases need a
// response body of at least 5 bytes.
func respondAfterBody(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	_, _ = io.WriteString(w, "hello, h2spec")
}

// expectHTTP1Rejection replaces the case invalidPrefaceID on a port that also serves HTTP/1.1. There,
// a connection without the preface is not HTTP/2, so an HTTP/1.1 response precedes the close.
func expectHTTP1Rejection(t *testing.T, addr net.Addr) {
	t.Helper()
	conn := testbed.Dial(t, addr)
	testbed.Send(t, conn, "INVALID CONNECTION PREFACE\r\n\r\n")
	testbed.Expect(t, conn, "HTTP/1.1 400 ")
	testbed.ExpectClosed(t, conn)
}

func TestServerPassesH2specInStrictMode(t *testing.T) {
	cases := listH2specCases(generic.Spec(), http2.Spec(), hpack.Spec())
	if len(cases) != h2specCaseCount {
		t.Fatalf("h2spec has %d cases; expected %d", len(cases), h2specCaseCount)
	}
	cleartextOnly := new(http.Protocols)
	cleartextOnly.SetUnencryptedHTTP2(true)
	for name, server := range map[string]*uwsgi.Server{
		"TLS":         {TLSConfig: testbed.NewCertificate(t).Server},
		"cleartext":   {Protocols: cleartextOnly},
		"shared port": {Protocols: testbed.NewAllProtocols()},
	} {
		t.Run(name, func(t *testing.T) {
			// There is no leak check, because h2spec leaves some of its own connections open.
			server.Handler, server.Logger = uwsgi.HTTP(http.HandlerFunc(respondAfterBody)), slog.New(slog.DiscardHandler)
			addr := testbed.ServeHTTP(t, "tcp", server).(*net.TCPAddr)
			target := &config.Config{
				Host: addr.IP.String(), Port: addr.Port, Path: "/", TLS: server.TLSConfig != nil, Insecure: true,
				Strict: true, Timeout: testbed.DefaultTimeout, MaxHeaderLen: 4000,
			}
			for _, c := range cases {
				t.Run(c.id, func(t *testing.T) {
					t.Parallel()
					if c.id == invalidPrefaceID && server.Protocols != nil && server.Protocols.HTTP1() {
						expectHTTP1Rejection(t, addr)
						return
					}
					err := c.run(target)
					if err != nil {
						t.Errorf("%s: %s\nexpected events, then the actual one:\n%v", c.Desc, c.Requirement, err)
					}
				})
			}
		})
	}
}
