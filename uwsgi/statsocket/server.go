package statsocket

import (
	"cmp"
	"encoding/json"
	"io"
	"slices"

	"github.com/baton/baton/net"
	"github.com/baton/baton/uwsgi"
)

// A Source is a server that has statistics, such as a uwsgi.Server or a thriftsrv.Server.
type Source interface {
	Stats() uwsgi.Stats
}

// NewServer returns a server that writes the statistics to each connection, and closes
// it. The sources are workers 1, 2 and so on. Nothing listens until the caller serves it.
func NewServer(sources ...Source) *net.Server {
	sources = slices.Clone(sources)
	return &net.Server{OnOpen: func(s net.Stream) error {
		return cmp.Or(json.NewEncoder(s).Encode(newReport(sources)), io.EOF)
	}}
}
