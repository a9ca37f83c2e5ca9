package mesh

import (
	"cmp"
	"crypto/rand"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/baton/baton/internal/listen"
	"github.com/baton/baton/mesh/zmtp"
)

// A role is part of a name's key in the store, so that one name can have a port in each role.
const (
	rolePublisher = "product"
	roleService   = "service"
	roleHeartbeat = "heartbeat"
)

// serviceKeyUsername is the PLAIN username that is sent with serviceRecord.Key.
const serviceKeyUsername = "baton"

// A serviceRecord is what a named port registers in the store.
type serviceRecord struct {
	IPCPath    string `json:"ipc"` // unique, so it exists only on the port's own host
	TCPAddress string `json:"tcp,omitempty"`
	// LoopbackHost is the port's hostname if TCPAddress is on loopback, and so unreachable from other hosts.
	LoopbackHost string `json:"only,omitempty"`
	// Key is the PLAIN password, so that only clients that can read the store can connect.
	Key string `json:"key,omitempty"`
}

// formatGroupName returns the coord group that holds the service records of name in role.
func formatGroupName(role, name string) string { return "mesh/" + role + "/" + name }

// registerService binds a new socket, and registers its addresses under the port's name and role.
func registerService(p *Port, socketType zmtp.Type, role string, callbacks socketCallbacks) (*zmtp.Socket, error) {
	var record serviceRecord
	opts := p.opts.Socket
	if opts.Authenticate == nil {
		record.Key = rand.Text()
		key := []byte(record.Key)
		opts.Username, opts.Password = "", ""
		opts.Authenticate = func(_, password string) bool { return subtle.ConstantTimeCompare([]byte(password), key) == 1 }
	}
	socket, err := p.newSocket(socketType, opts, callbacks)
	if err == nil {
		err = bindIPC(p, socket, &record)
	}
	if err == nil && !p.opts.IPCOnly {
		err = bindTCP(p, socket, &record)
	}
	if err != nil {
		return nil, err
	}
	recordJSON, _ := json.Marshal(record) // encoding strings cannot fail
	ctx, cancel := p.newSetupContext()
	defer cancel()
	entryID := p.component.ID() + "/" + filepath.Base(record.IPCPath)
	registration, err := p.component.opts.Node.Register(ctx, formatGroupName(role, p.address), entryID, string(recordJSON))
	if err != nil {
		return nil, err
	}
	p.cleanups = append(p.cleanups, registration.Close)
	return socket, nil
}

// bindIPC binds socket in a new temporary directory, and sets record.IPCPath.
func bindIPC(p *Port, socket *zmtp.Socket, record *serviceRecord) error {
	// Only this user can access the directory. Other users' components connect by TCP.
	directory, err := os.MkdirTemp("", "baton")
	if err != nil {
		return err
	}
	// The first cleanup runs last, after the sockets have closed.
	p.cleanups = slices.Insert(p.cleanups, 0, func() error { return os.RemoveAll(directory) })
	record.IPCPath = filepath.Join(directory, strconv.FormatUint(p.envelopeEncoder.lastMessageID.Load(), 36))
	_, err = socket.Bind("ipc://" + record.IPCPath)
	return err
}

// bindTCP binds socket to an ephemeral port on Options.Host, and sets record.TCPAddress and LoopbackHost.
func bindTCP(p *Port, socket *zmtp.Socket, record *serviceRecord) error {
	configuredHost := p.component.opts.Host
	host, scheme := cmp.Or(configuredHost, "127.0.0.1"), "tcp://"
	if config := p.opts.Socket.TLSConfig; config != nil {
		switch {
		case listen.HasCertificate(config):
			scheme = "tls://"
		case configuredHost == "":
			return nil // config is for outgoing connections, and IPC serves this host
		default:
			return fmt.Errorf("Options.Host is %q, but TLSConfig has no certificate, so no other host could connect: add one, or set PortOptions.IPCOnly", configuredHost)
		}
	}
	boundAddress, err := socket.Bind(scheme + net.JoinHostPort(host, "0"))
	switch {
	case err != nil:
		return fmt.Errorf("listening on Options.Host %q: %w", host, err)
	case configuredHost == "":
		record.LoopbackHost, err = os.Hostname()
	case host == "*" || net.ParseIP(host).IsUnspecified():
		host, err = os.Hostname()
	}
	_, tcpPort, _ := strings.CutLast(boundAddress, ":")
	record.TCPAddress = scheme + net.JoinHostPort(host, tcpPort)
	return err
}

// selectAddress returns the IPC address if this process can access it, and otherwise the TCP address.
func (r *serviceRecord) selectAddress() (string, error) {
	if _, err := os.Stat(r.IPCPath); err == nil {
		return "ipc://" + r.IPCPath, nil
	}
	if r.TCPAddress == "" {
		return "", errors.New("the port belongs to another host or user, and is IPCOnly or has a TLSConfig with no certificate")
	}
	if hostname, _ := os.Hostname(); r.LoopbackHost != "" && r.LoopbackHost != hostname {
		return "", fmt.Errorf("the port listens only on the loopback interface of %s: set Options.Host there", r.LoopbackHost)
	}
	return r.TCPAddress, nil
}
