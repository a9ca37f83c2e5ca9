package redisstore_test

import (
	"context"
	"fmt"

	"github.com/baton/baton/mesh/coord/redisstore"
)

func ExampleOpen() {
	store, err := redisstore.Open(context.Background(), "redis://", nil) // a complete URL is redis://host:6379
	if err != nil {
		fmt.Println(err)
		return
	}
	defer store.Close()
	// Output: redisstore: the URL has no host or socket path
}
