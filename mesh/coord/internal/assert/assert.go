// Package assert holds the assertions that the tests of coord and its stores share.
package assert

import (
	"errors"
	"strings"
	"testing"
)

// Must returns value, or panics if err is not nil.
func Must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// Equal fails the test unless actual equals expected.
func Equal[T comparable](t testing.TB, actual, expected T) {
	t.Helper()
	if actual != expected {
		t.Fatalf("got %v, expected %v", actual, expected)
	}
}

// ErrorIs fails the test unless err wraps target.
func ErrorIs(t testing.TB, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Fatalf("got the error %v, expected %v", err, target)
	}
}

// ErrorContains fails the test unless the message of err contains each of substrings.
func ErrorContains(t testing.TB, err error, substrings ...string) {
	t.Helper()
	for _, substring := range substrings {
		if err == nil || !strings.Contains(err.Error(), substring) {
			t.Fatalf("got the error %v, expected one that contains %q", err, substring)
		}
	}
}
