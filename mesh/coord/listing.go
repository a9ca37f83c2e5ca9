package coord

import "github.com/baton/baton/mesh/coord/internal/backend"

// A listingMerger keeps a watcher from reporting live instances as down after the store has lost their
// registrations. The zero value is ready for the first listing.
type listingMerger struct {
	epoch    string
	previous []backend.Holder          // the last result
	missing  map[string]backend.Holder // by ID: listed in an earlier epoch, and not yet in this one
}

// merge returns the holders of listing, and those of earlier epochs that may still register again.
func (m *listingMerger) merge(listing backend.Listing) []backend.Holder {
	if listing.IncompleteFor == 0 {
		m.missing = nil
	} else if listing.Epoch != m.epoch {
		m.missing = make(map[string]backend.Holder, len(m.previous))
		for _, holder := range m.previous {
			m.missing[holder.ID] = holder
		}
	}
	holders := listing.Holders
	for _, holder := range holders {
		delete(m.missing, holder.ID)
	}
	for _, holder := range m.missing {
		holder.Remaining = listing.IncompleteFor
		holders = append(holders, holder)
	}
	m.epoch, m.previous = listing.Epoch, holders
	return holders
}
