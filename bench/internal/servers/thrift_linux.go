package servers

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"time"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/baton/baton/bench/internal/catalog"
	"github.com/baton/baton/bench/internal/child"
	"github.com/baton/baton/thriftsrv"
	"github.com/baton/baton/uwsgi"
)

// NewItems returns n catalog entries.
func NewItems(n int) []*catalog.Item {
	items := make([]*catalog.Item, n)
	for i := range items {
		items[i] = &catalog.Item{
			ID: 1_000_000 + 37*int64(i), Name: fmt.Sprintf("article number %d", i), Price: float64(i) * 1.25,
			InStock: i%3 > 0, Tags: []int32{int32(i % 7), int32(i % 300), 4711},
		}
	}
	return items
}

type catalogService struct{ items []*catalog.Item }

func (s catalogService) Find(_ context.Context, _ string, _ int64, count int32) ([]*catalog.Item, error) {
	return s.items[:count], nil
}

func (catalogService) Store(_ context.Context, items []*catalog.Item) (int32, error) {
	return int32(len(items)), nil
}

func (catalogService) Upload(_ context.Context, _ string, contents []byte) (int32, error) {
	return int32(len(contents)), nil
}

// NewProcessor returns the processor that every Thrift implementation runs.
func NewProcessor() thrift.TProcessor {
	return catalog.NewCatalogProcessor(catalogService{NewItems(200)})
}

// A ThriftSetting is the configuration that all implementations in one table share.
type ThriftSetting struct {
	Compact bool
	// CheckInterval is the value of thrift.ServerConnectivityCheckInterval.
	CheckInterval time.Duration
}

// ThriftSettings are both protocols, with the check off and at Apache's default.
var ThriftSettings = []ThriftSetting{{false, 0}, {true, 0}, {false, 5 * time.Millisecond}, {true, 5 * time.Millisecond}}

func (s ThriftSetting) String() string {
	protocol, check := "binary", "off"
	if s.Compact {
		protocol = "compact"
	}
	if s.CheckInterval > 0 {
		check = "on"
	}
	return protocol + ", check " + check
}

// NewProtocolFactory returns Apache's factory for the protocol.
func (s ThriftSetting) NewProtocolFactory() thrift.TProtocolFactory {
	if s.Compact {
		return thrift.NewTCompactProtocolFactoryConf(nil)
	}
	return thrift.NewTBinaryProtocolFactoryConf(nil)
}

// NewApacheHandler returns Apache's own HTTP handler.
func (s ThriftSetting) NewApacheHandler() http.Handler {
	return http.HandlerFunc(thrift.NewThriftHandlerFunc(NewProcessor(), s.NewProtocolFactory(), s.NewProtocolFactory()))
}

// FormatServerName returns the key in All of the server name with this setting.
func (s ThriftSetting) FormatServerName(name string) string {
	return "thrift/" + name + "/" + s.String()
}

func addThriftServers(registry map[string]child.ServeFunc) map[string]child.ServeFunc {
	newBatonServer := func() *uwsgi.Server { return &uwsgi.Server{Handler: thriftsrv.NewHandler(NewProcessor(), nil)} }
	for name, makeServe := range map[string]func(ThriftSetting) child.ServeFunc{
		"direct/baton": func(ThriftSetting) child.ServeFunc {
			return newInProcessServer(thriftsrv.NewHandler(NewProcessor(), nil))
		},
		"direct/apache": func(s ThriftSetting) child.ServeFunc { return newInProcessServer(s.NewApacheHandler()) },
		"http/baton":    func(ThriftSetting) child.ServeFunc { return newBatonServer().ListenAndServeHTTP },
		"uwsgi/baton":   func(ThriftSetting) child.ServeFunc { return newBatonServer().ListenAndServe },
		"framed/baton": func(ThriftSetting) child.ServeFunc {
			return (&thriftsrv.Server{Processor: NewProcessor()}).ListenAndServe
		},
		"http/apache": func(s ThriftSetting) child.ServeFunc {
			return serveOnListener((&http.Server{Handler: s.NewApacheHandler()}).Serve)
		},
		"uwsgi/apache":  func(s ThriftSetting) child.ServeFunc { return newStdUWSGIAdapter(s.NewApacheHandler()) },
		"framed/apache": newApacheSimpleServer(thrift.NewTFramedTransportFactoryConf(thrift.NewTTransportFactory(), nil)),
		"buffered/baton": func(ThriftSetting) child.ServeFunc {
			return (&thriftsrv.Server{Processor: NewProcessor()}).ListenAndServe
		},
		"buffered/apache": newApacheSimpleServer(thrift.NewTBufferedTransportFactory(8 << 10)),
	} {
		for _, s := range ThriftSettings {
			registry[s.FormatServerName(name)] = func(network, addr string) error {
				thrift.ServerConnectivityCheckInterval = s.CheckInterval
				return makeServe(s)(network, addr)
			}
		}
	}
	return registry
}

func newApacheSimpleServer(transports thrift.TTransportFactory) func(ThriftSetting) child.ServeFunc {
	return func(s ThriftSetting) child.ServeFunc {
		return func(network, addr string) error {
			resolved, err := net.ResolveTCPAddr(network, addr)
			if err != nil {
				return err
			}
			socket := thrift.NewTServerSocketFromAddrTimeout(resolved, 0)
			return thrift.NewTSimpleServer4(NewProcessor(), socket, transports, s.NewProtocolFactory()).Serve()
		}
	}
}
