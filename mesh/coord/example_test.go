package coord_test

import (
	"context"
	"fmt"

	"github.com/baton/baton/mesh/coord"
)

func Example() {
	ctx := context.Background()
	node, _ := coord.Join(ctx, coord.NewMemory(), nil)
	defer node.Close()
	orders := node.Queue("orders", nil)
	_ = orders.Send(ctx, coord.Message{Session: "ann", Body: []byte("pay")}, coord.Message{Session: "ann", Body: []byte("ship")})
	for range 2 {
		got, _ := orders.Receive(ctx, 10)
		fmt.Println(len(got), string(got[0].Body))
		_ = orders.Ack(ctx, got...)
	}
	// Output:
	// 1 pay
	// 1 ship
}
