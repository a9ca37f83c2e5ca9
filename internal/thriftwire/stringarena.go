package thriftwire

import "strings"

const (
	// arenaThreshold is the number of strings in a message that are allocated separately.
	arenaThreshold = 16
	// arenaBlockBytes is small, because a retained string retains its whole block.
	arenaBlockBytes = 256
)

// A stringArena copies the strings of one message. After the first arenaThreshold strings, short ones share
// blocks.
type stringArena struct {
	count int
	block strings.Builder
}

func (a *stringArena) copyString(b []byte) string {
	a.count++
	if a.count <= arenaThreshold || len(b) > arenaBlockBytes/4 {
		return string(b)
	}
	if a.block.Cap()-a.block.Len() < len(b) {
		a.block.Reset()
		a.block.Grow(arenaBlockBytes)
	}
	start := a.block.Len()
	a.block.Write(b)
	return a.block.String()[start:]
}
