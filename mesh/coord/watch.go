package coord

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/baton/baton/internal/backoff"
	"github.com/baton/baton/mesh/coord/internal/backend"
)

// An Entry is a live registration. For an instance, Data is its [Options.Addr].
type Entry struct{ ID, Data string }

// An Event reports that an instance came up or went down.
type Event struct {
	Entry
	Up bool
}

func (n *Node) membersKey() backend.Key { return n.newKey("members", "") }

// Members returns the application's live instances, including this one, sorted by ID.
func (n *Node) Members(ctx context.Context) ([]Entry, error) {
	holders, err := n.listHolders(ctx, n.membersKey())
	return toEntries(holders), err
}

// List returns the entries of group, sorted by ID.
func (n *Node) List(ctx context.Context, group string) ([]Entry, error) {
	holders, err := n.listHolders(ctx, n.newKey("group", group))
	return toEntries(holders), err
}

// Watch calls f with the entries of group, sorted by ID, initially and after each change. Calls do not
// overlap, and changes in quick succession may be coalesced. f is not called while the store is unavailable.
// stop does not wait for f, so f may call it.
func (n *Node) Watch(group string, f func([]Entry)) (stop func()) {
	var previous []Entry // nil only before the first call
	return n.watchGroup(n.newKey("group", group), func(_ context.Context, holders []backend.Holder) {
		if current := toEntries(holders); previous == nil || !slices.Equal(current, previous) {
			previous = current
			f(slices.Clone(current))
		}
	})
}

// WatchMembers calls f for each live instance, including this one, and then for each that comes up or goes
// down, under the rules of [Node.Watch]. A crashed instance goes down when its TTL has passed. A replaced
// instance goes down and then comes up.
func (n *Node) WatchMembers(f func(Event)) (stop func()) {
	var previous []backend.Holder
	return n.watchGroup(n.membersKey(), func(activeCtx context.Context, current []backend.Holder) {
		emitDifference := func(holders, excluded []backend.Holder, up bool) {
			for _, h := range holders {
				i, found := slices.BinarySearchFunc(excluded, h, compareByID)
				if (!found || excluded[i].Owner != h.Owner) && activeCtx.Err() == nil {
					f(Event{Entry{h.ID, h.Data}, up})
				}
			}
		}
		emitDifference(previous, current, false)
		emitDifference(current, previous, true)
		previous = current
	})
}

// watchGroup lists group and calls f after each notification, and whenever a lease may have expired, for which
// there is no notification.
func (n *Node) watchGroup(group backend.Key, f func(context.Context, []backend.Holder)) (stop func()) {
	activeCtx, stop := context.WithCancel(n.ctx)
	wakeup := newNotifier()
	context.AfterFunc(activeCtx, n.store.Subscribe(group, wakeup.notify, func(string) { wakeup.notify() }))
	go func() {
		var merger listingMerger
		for listed, outage := false, false; activeCtx.Err() == nil; {
			var listing backend.Listing
			err := n.callOnce(activeCtx, func(ctx context.Context) (err error) {
				listing, err = n.store.ListHolders(ctx, group)
				return err
			})
			n.logAvailability(err)
			switch {
			case err != nil:
				outage = listed
				sleep(activeCtx, backoff.Jitter(maxBackoff), wakeup)
			case outage:
				// Allow time for registrations that expired during the outage to be restored.
				outage = false
				sleep(activeCtx, 3*maxBackoff, nil)
			case activeCtx.Err() == nil:
				holders := merger.merge(listing)
				delay, listTime := n.ttl, time.Now()
				for _, h := range holders {
					delay = min(delay, h.Remaining)
				}
				slices.SortFunc(holders, compareByID)
				listed = true
				f(activeCtx, holders)
				sleep(activeCtx, delay-time.Since(listTime), wakeup)
			}
		}
	}()
	return stop
}

func (n *Node) listHolders(ctx context.Context, group backend.Key) ([]backend.Holder, error) {
	var listing backend.Listing
	err := n.call(ctx, func(ctx context.Context) (err error) {
		listing, err = n.store.ListHolders(ctx, group)
		return err
	})
	slices.SortFunc(listing.Holders, compareByID)
	return listing.Holders, err
}

func compareByID(a, b backend.Holder) int { return strings.Compare(a.ID, b.ID) }

func toEntries(holders []backend.Holder) []Entry {
	all := make([]Entry, len(holders))
	for i, h := range holders {
		all[i] = Entry{h.ID, h.Data}
	}
	return all
}
