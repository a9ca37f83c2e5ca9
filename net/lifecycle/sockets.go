package lifecycle

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"reflect"
	"slices"
	"strconv"

	"github.com/baton/baton/internal/listen"
)

// A socket is an endpoint with its listener.
type socket struct {
	Endpoint
	listener            net.Listener
	barrier             *listen.AcceptBarrier
	serve               func(net.Listener) error
	removeFile          func() // nil unless this process owns the socket file
	removeInheritedFile func() // becomes removeFile once this process has taken over
}

func (e Endpoint) network() string { return listen.InferNetwork(e.Addr) }

// getSocketAccess reads the server's SocketMode and SocketGroup fields. Reflection spares each server an exported
// method that only this package would call.
func (e Endpoint) getSocketAccess() (mode fs.FileMode, group string) {
	return getField[fs.FileMode](e.Server, "SocketMode"), getField[string](e.Server, "SocketGroup")
}

// getField returns the zero value unless server, or a struct that it embeds, has a field with this name and type.
func getField[T fs.FileMode | string](server Server, name string) (value T) {
	v := reflect.Indirect(reflect.ValueOf(server))
	if v.Kind() != reflect.Struct {
		return value
	}
	if field, found := v.Type().FieldByName(name); found {
		if fieldValue, err := v.FieldByIndexErr(field.Index); err == nil {
			value, _ = reflect.TypeAssert[T](fieldValue)
		}
	}
	return value
}

// selectServeFunc picks the server's method for the endpoint's protocol.
func (e Endpoint) selectServeFunc() (func(net.Listener) error, error) {
	switch server := e.Server.(type) {
	case nil:
		return nil, fmt.Errorf("the endpoint %s has no Server", e.Addr)
	case *http.Server:
		// Its Serve would ignore the certificate, and serve without TLS.
		if server.TLSConfig != nil && listen.HasCertificate(server.TLSConfig) {
			return func(l net.Listener) error { return server.ServeTLS(l, "", "") }, nil
		}
	case interface{ ServeHTTPListener(net.Listener) error }:
		if e.HTTP {
			return server.ServeHTTPListener, nil
		}
	default:
		if e.HTTP {
			return nil, fmt.Errorf("the endpoint %s sets Endpoint.HTTP, which its Server, a %T, does not support", e.Addr, server)
		}
	}
	return e.Server.Serve, nil
}

func (s *socket) unlinkFile() {
	if s.removeFile != nil {
		s.removeFile()
	}
}

// openSockets gives each endpoint a socket: inherited from the parent, passed by systemd, or else newly
// bound.
func (p *process) openSockets(endpoints []Endpoint) (err error) {
	err = p.initUpgrader()
	if err != nil {
		return err
	}
	activated, err := getActivatedListeners()
	unsetDescriptorVariables()
	defer func() {
		if err == nil {
			return
		}
		p.upgrader.Stop()
		for _, s := range p.sockets {
			s.unlinkFile()
			activated = append(activated, s.listener)
		}
		for _, l := range activated {
			_ = l.Close() // err is the error to report
		}
	}()
	for _, e := range endpoints {
		if err == nil && e.Addr != "" {
			err = p.openSocket(&socket{Endpoint: e, barrier: listen.NewAcceptBarrier()}, &activated)
		}
	}
	switch {
	case err != nil:
		return err
	case len(activated) > 0:
		return fmt.Errorf("systemd passed a socket on %s, and no endpoint has that address", activated[0].Addr())
	case len(p.sockets) == 0:
		return errors.New("no endpoint has an address")
	default:
		return nil
	}
}

func (p *process) openSocket(s *socket, activated *[]net.Listener) (err error) {
	s.serve, err = s.selectServeFunc()
	if err != nil {
		return err
	}
	// Several endpoints may have the same address, with port 0.
	sameAddr := slices.DeleteFunc(slices.Clone(p.sockets), func(other *socket) bool { return other.Addr != s.Addr })
	name := s.Addr + "#" + strconv.Itoa(len(sameAddr))
	file, err := p.upgrader.File(name)
	inherited := file != nil
	switch i := slices.IndexFunc(*activated, s.matchesListener); {
	case err != nil || inherited:
	case i >= 0:
		file, err = (*activated)[i].(interface{ File() (*os.File, error) }).File()
		err = errors.Join(err, (*activated)[i].Close())
		*activated = slices.Delete(*activated, i, i+1)
	default:
		file, err = s.bind()
		if err != nil && len(*activated) > 0 {
			err = fmt.Errorf("%w (systemd passed a socket on %s: to use it, set Endpoint.Addr to that address)", err, (*activated)[0].Addr())
		}
	}
	if err != nil {
		return err
	}
	defer file.Close()
	if !inherited {
		// It is added as a plain file, which tableflip never unlinks.
		err = p.upgrader.AddFile(name, file)
	}
	if err == nil && s.network() == "unix" {
		err = p.passOwnershipMarker(s, file)
	}
	if err == nil {
		s.listener, err = net.FileListener(file)
	}
	if err != nil {
		s.unlinkFile()
		return err
	}
	s.listener = listen.OwnedListener{Listener: s.listener, Barrier: s.barrier}
	if _, isHTTP := s.Server.(*http.Server); isHTTP {
		s.listener = &httpListener{Listener: s.listener}
	}
	p.sockets = append(p.sockets, s)
	p.Logger.Info("lifecycle: listening", "addr", s.listener.Addr().String())
	return nil
}

// passOwnershipMarker records for later generations that Run created the socket file, not systemd. The marker
// is one more inherited descriptor, whose name has the file's device and inode numbers.
func (p *process) passOwnershipMarker(s *socket, descriptor *os.File) error {
	file, statErr := listen.StatFile(s.Addr)
	name := "deed to " + file.ID() // processes of different versions must agree on this string
	if statErr == nil && s.removeFile != nil {
		return p.upgrader.AddFile(name, descriptor)
	}
	marker, err := p.upgrader.File(name)
	if marker == nil {
		return err
	}
	s.removeInheritedFile = file.Remove
	return errors.Join(file.SetPermissions(s.getSocketAccess()), marker.Close()) // the new binary may have other settings
}

// startAccepting opens the accept barriers, and takes ownership of the inherited socket files.
func (p *process) startAccepting() {
	for _, s := range p.sockets {
		if s.removeInheritedFile != nil {
			s.removeFile = s.removeInheritedFile
		}
		s.barrier.Release(true)
	}
}

func (s *socket) bind() (*os.File, error) {
	mode, group := s.getSocketAccess()
	bound, err := listen.Stream(s.network(), s.Addr, mode, group)
	if err != nil {
		return nil, err
	}
	s.removeFile = bound.Unlink
	return os.NewFile(uintptr(bound.FD), s.Addr), nil
}
