package lifecycle

import (
	"errors"
	"testing"
)

func TestRetryUpgradeRetriesOnlyTransientErrors(t *testing.T) {
	failed := errors.New("child exited")
	results := []error{errors.New("process is not ready yet"), errors.New("parent hasn't exited"), failed, nil}
	err := retryUpgrade(func() (next error) {
		next, results = results[0], results[1:]
		return next
	})
	if !errors.Is(err, failed) {
		t.Fatalf("the upgrade ended with %v", err)
	}
}
