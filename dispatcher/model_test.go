//go:build !race

// The models run on one goroutine, so the race detector would only slow them.

package dispatcher

import (
	"fmt"
	"slices"
	"strings"
)

// A model is a small concurrent system. Each transition is atomic in the real code:
// one critical section of loop.mu, or one compare-and-swap.
type model[S comparable] struct {
	start S
	// transitions yields every state that one actor can reach from s in one transition.
	transitions func(s S, yield func(name string, next S))
	// checkInvariants names an invariant that s violates, or returns "".
	checkInvariants func(s S) string
	// checkFinalState is checkInvariants for a state that has no transitions.
	checkFinalState func(s S) string
}

// explore visits every reachable state, breadth first. It returns their number and the first
// violation, with the shortest trace that reaches it.
func (m model[S]) explore() (states int, violation string) {
	type predecessor struct {
		from S
		name string
	}
	seen := map[S]predecessor{m.start: {}}
	for queue := []S{m.start}; len(queue) > 0; queue = queue[1:] {
		s, isFinal := queue[0], true
		m.transitions(s, func(name string, next S) {
			isFinal = false
			if _, visited := seen[next]; !visited {
				seen[next] = predecessor{s, name}
				queue = append(queue, next)
			}
		})
		violated := m.checkInvariants(s)
		if violated == "" && isFinal {
			violated = m.checkFinalState(s)
		}
		if violated != "" {
			var trace []string
			for state := s; state != m.start; state = seen[state].from {
				trace = append(trace, seen[state].name)
			}
			slices.Reverse(trace)
			return len(seen), fmt.Sprintf("%s, after: %s", violated, strings.Join(trace, ", "))
		}
	}
	return len(seen), ""
}
