package redisstore

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/redis/rueidis"
)

// parseURL never quotes the URL in an error, because it may contain a password.
func parseURL(raw string) (opt rueidis.ClientOption, err error) {
	u, err := url.Parse(raw)
	if err != nil || u.Opaque != "" || u.Fragment != "" || !slices.Contains([]string{"redis", "rediss", "valkey", "valkeys", "unix"}, u.Scheme) {
		return opt, errors.New("redisstore: the URL must be like redis://user:password@host:6379/0, with the password percent-encoded")
	}
	if u.Scheme == "unix" && u.Path == "" || u.Scheme != "unix" && u.Hostname() == "" {
		return opt, errors.New("redisstore: the URL has no host or socket path")
	}
	query, err := url.ParseQuery(u.RawQuery)
	known := []string{"addr", "db", "master_set", "sentinel_username", "sentinel_password", "client_name", "dial_timeout", "write_timeout"}
	for name := range query {
		if !slices.Contains(known, name) {
			err = errors.ErrUnsupported
		}
	}
	if err != nil {
		return opt, fmt.Errorf("redisstore: the URL has a malformed or unknown parameter; the valid ones are %s", strings.Join(known, ", "))
	}
	if strings.Contains(strings.Join(query["addr"], ""), "@") {
		return opt, errors.New("redisstore: the URL's addr parameter takes host:port, without credentials")
	}
	opt, err = rueidis.ParseURL(raw)
	if err != nil || opt.SelectDB < 0 || opt.Dialer.Timeout < 0 || opt.ConnWriteTimeout < 0 {
		return opt, errors.New("redisstore: the URL has an invalid database number or timeout")
	}
	if opt.TLSConfig != nil {
		opt.TLSConfig.ServerName = "" // each node of a Cluster or under Sentinel has its own
	}
	opt.Sentinel.Username, opt.Sentinel.Password = query.Get("sentinel_username"), query.Get("sentinel_password")
	return opt, nil
}
