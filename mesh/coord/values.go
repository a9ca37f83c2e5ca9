package coord

import "context"

// Get returns the value of key. found is true for an empty value too.
func (n *Node) Get(ctx context.Context, key string) (value []byte, found bool, err error) {
	err = n.call(ctx, func(ctx context.Context) (err error) {
		value, found, err = n.store.Get(ctx, n.newKey("value", key))
		return err
	})
	return value, found, err
}

// Put stores value under key, until it is deleted.
func (n *Node) Put(ctx context.Context, key string, value []byte) error {
	return n.call(ctx, func(ctx context.Context) error { return n.store.Put(ctx, n.newKey("value", key), value) })
}

// Delete removes the value under key, if there is one.
func (n *Node) Delete(ctx context.Context, key string) error {
	return n.call(ctx, func(ctx context.Context) error { return n.store.Delete(ctx, n.newKey("value", key)) })
}

// Add adds delta to a counter, which starts at zero, and returns the sum. It is never retried, so after
// [ErrUnavailable] delta has been added at most once.
func (n *Node) Add(ctx context.Context, counter string, delta int64) (sum int64, err error) {
	err = n.callOnce(ctx, func(ctx context.Context) (err error) {
		sum, err = n.store.Add(ctx, n.newKey("counter", counter), delta)
		return err
	})
	return sum, err
}

// DeleteCounter removes a counter, which then starts at zero again.
func (n *Node) DeleteCounter(ctx context.Context, counter string) error {
	return n.callOnce(ctx, func(ctx context.Context) error { return n.store.Delete(ctx, n.newKey("counter", counter)) })
}
