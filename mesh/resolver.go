package mesh

import (
	"encoding/json"
	"fmt"
	"sync"

	"github.com/baton/baton/mesh/coord"
	"github.com/baton/baton/mesh/zmtp"
)

// A resolver watches the service records of a name, and keeps a connection to each registered port.
// It keeps an established connection even if the record disappears, which may only mean that the store is unreachable.
type resolver struct {
	port         *Port
	socketType   zmtp.Type
	newCallbacks func() socketCallbacks // called once for each endpoint

	mu        sync.Mutex                   // guards endpoints and their fields
	endpoints map[string]*resolvedEndpoint // by the JSON of their service records
}

// A resolvedEndpoint is one registered port. It needs its own socket, because it has its own PLAIN password.
type resolvedEndpoint struct {
	socket                *zmtp.Socket // nil if the port is unreachable from this process
	registered, connected bool
}

// watchName starts a resolver for the port's name and role. It stops when the port closes.
func watchName(p *Port, socketType zmtp.Type, role string, newCallbacks func() socketCallbacks) {
	r := &resolver{port: p, socketType: socketType, newCallbacks: newCallbacks, endpoints: map[string]*resolvedEndpoint{}}
	stopWatching := p.component.opts.Node.Watch(formatGroupName(role, p.address), r.updateEndpoints)
	p.addCleanup(stopWatching)
}

func (r *resolver) updateEndpoints(entries []coord.Entry) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, endpoint := range r.endpoints {
		endpoint.registered = false
	}
	for _, entry := range entries {
		endpoint := r.endpoints[entry.Data]
		if endpoint == nil {
			endpoint = new(resolvedEndpoint)
			r.endpoints[entry.Data] = endpoint
			if err := r.connectEndpoint(endpoint, entry.Data); err != nil && !r.port.isClosed() {
				r.port.logWarning("mesh: cannot connect to a port that is registered under the name", fmt.Errorf("%s: %w", entry.ID, err))
			}
		}
		endpoint.registered = true
	}
	r.pruneEndpoints()
}

// connectEndpoint creates endpoint's socket. The caller must hold r.mu.
func (r *resolver) connectEndpoint(endpoint *resolvedEndpoint, recordJSON string) error {
	var record serviceRecord
	if err := json.Unmarshal([]byte(recordJSON), &record); err != nil {
		return err
	}
	address, err := record.selectAddress()
	if err != nil {
		return err
	}
	opts, callbacks := r.port.opts.Socket, r.newCallbacks()
	opts.Authenticate = nil
	if record.Key != "" {
		opts.Username, opts.Password = serviceKeyUsername, record.Key
	}
	socket, err := r.port.newSocket(r.socketType, opts, socketCallbacks{
		onMessage: callbacks.onMessage,
		onConnect: func(peer *zmtp.Peer) {
			r.setConnected(endpoint, true)
			if callbacks.onConnect != nil {
				callbacks.onConnect(peer)
			}
		},
		onDisconnect: func(peer *zmtp.Peer, cause error) {
			r.setConnected(endpoint, false)
			if callbacks.onDisconnect != nil {
				callbacks.onDisconnect(peer, cause)
			}
		},
	})
	if err != nil {
		return err
	}
	endpoint.socket = socket
	return socket.Connect(address)
}

func (r *resolver) setConnected(endpoint *resolvedEndpoint, connected bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	endpoint.connected = connected
	r.pruneEndpoints()
}

// pruneEndpoints closes the endpoints that are neither registered nor connected. The caller must hold r.mu.
func (r *resolver) pruneEndpoints() {
	for recordJSON, endpoint := range r.endpoints {
		if endpoint.registered || endpoint.connected {
			continue
		}
		delete(r.endpoints, recordJSON)
		if endpoint.socket != nil {
			r.port.sockets.removeSocket(endpoint.socket)
		}
	}
}
