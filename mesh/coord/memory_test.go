package coord_test

import (
	"testing"

	"github.com/baton/baton/internal/testbed"
	"github.com/baton/baton/mesh/coord"
	"github.com/baton/baton/mesh/coord/internal/conformance"
)

func TestMemoryStoreConformance(t *testing.T) {
	testbed.CheckLeaks(t)
	conformance.Run(t, coord.NewMemory())
}
