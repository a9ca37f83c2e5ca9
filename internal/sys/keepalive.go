//go:build linux || freebsd || netbsd

package sys

import "syscall"

var keepAliveOptions = [...]int{syscall.TCP_KEEPIDLE, syscall.TCP_KEEPINTVL}
