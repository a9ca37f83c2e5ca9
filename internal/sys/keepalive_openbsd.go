package sys

// OpenBSD sets the times for the whole system only.
var keepAliveOptions [0]int
