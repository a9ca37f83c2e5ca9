package redisstore

import (
	"context"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"github.com/redis/rueidis"

	"github.com/baton/baton/mesh/coord/internal/backend"
)

// A serverAddress lists the servers of a URL, without credentials, for error messages.
type serverAddress string

// transientReply matches the error replies of a server that is starting, busy or changing its role. Within a
// script, Redis 6.2 puts a prefix before the error code.
var transientReply = regexp.MustCompile(
	`^(LOADING|BUSY|TRYAGAIN|CLUSTERDOWN|MASTERDOWN|MOVED|ASK|NOSCRIPT) |READONLY |NOREPLICAS |max number of clients`)

// classifyError adds the address to err, and wraps backend.ErrUnavailable if err is a network error or a
// transient reply.
func (a serverAddress) classifyError(err error) error {
	if err == nil {
		return nil
	}
	isTransient := !errors.Is(err, context.Canceled)
	if reply, ok := errors.AsType[*rueidis.RedisError](err); ok {
		isTransient = transientReply.MatchString(reply.Error())
	}
	if isTransient {
		return fmt.Errorf("%w: Redis at %s: %w", backend.ErrUnavailable, a, rewriteError(err))
	}
	return fmt.Errorf("redisstore: Redis at %s: %w", a, rewriteError(err))
}

// rewriteError adds the likely cause to unclear errors, and removes command arguments that the server echoed.
func rewriteError(err error) error {
	switch text, _, echoesArgs := strings.Cut(err.Error(), ", with args beginning with"); {
	case echoesArgs: // the arguments of AUTH include the password
		return errors.New(text)
	case errors.Is(err, io.EOF):
		return fmt.Errorf("the server closed the connection: %w", err)
	case strings.HasPrefix(text, "received unknown message type"):
		return fmt.Errorf("the response is not in the Redis protocol; check the port: %w", err)
	default:
		return err
	}
}
