package sys

import "golang.org/x/sys/unix"

var keepAliveOptions = [...]int{unix.TCP_KEEPALIVE, unix.TCP_KEEPINTVL}
