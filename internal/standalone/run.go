package standalone

import (
	"context"
	"log/slog"
	"maps"
	"net/netip"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/berth-lb/berth/internal/standalone/manifest"
)

const (
	// retryInterval is how often a port, a speaker, a lookup or a save that failed is tried again.
	retryInterval = time.Second
	// networksInterval is how often the host's routes are read. A router can have very many.
	networksInterval = 5 * time.Second
)

// Options configure Run.
type Options struct {
	// Paths are manifests and folders of them.
	Paths []string
	// StateDir is where load balancers are kept between runs. If it is empty, nothing is written.
	StateDir string
	// OnStatus is called after whatever may have changed the status. Edits wait for it to return.
	OnStatus func(Status)
	// Logger gets the proxies' and the speaker's logs. Default: none.
	Logger *slog.Logger
	// Listen opens the claims' ports. Default: Listen.
	Listen ListenFunc
	// LookUp resolves the names of endpoints. Default: the system's resolver.
	LookUp LookUpFunc
	// Group is the hosts that share the addresses.
	Group Group
	// SharePorts lets a TCP listener have the port of a backend on this host.
	SharePorts bool
}

// runner is the state of one Run. Only its loop touches it.
type runner struct {
	Options
	store *store
	file  *stateFile
	// unsaved is the draft of the store that could not be saved, and saveError says why. Both are nil after a save.
	unsaved   *store
	saveError error
	current   *resolution
	frontends map[frontendKey]*frontend
	handovers handovers
	announcer *announcer
	certifier certifier
	resolver  resolver
	// own holds the host's addresses, without the claims'.
	own []netip.Addr
	// networksReadAt is when the reserved addresses were last read.
	networksReadAt time.Time
	// background owns the watcher, the lookups and the proxies that are draining.
	background sync.WaitGroup
}

// Run serves the manifests and follows their edits until ctx ends, then drains.
// It fails only at the start; what goes wrong later is in the status.
func Run(ctx context.Context, options Options) error {
	r := &runner{Options: options, store: newStore(records{}), frontends: map[frontendKey]*frontend{}, handovers: handovers{}}
	if r.Logger == nil {
		r.Logger = slog.New(slog.DiscardHandler)
	}
	if r.Listen == nil && r.SharePorts {
		r.Listen = listenShared
	} else if r.Listen == nil {
		r.Listen = Listen
	}
	if r.LookUp == nil {
		r.LookUp = lookUp
	}
	r.resolver = resolver{lookUp: r.LookUp, answers: make(chan answer), lookups: map[string]*lookup{}}
	err := r.Group.Validate()
	if err != nil {
		return err
	}
	if r.announcer, err = newAnnouncer(r.Logger, r.Group); err != nil {
		return err
	}
	var skip []string
	if r.StateDir != "" {
		skip = append(skip, filepath.Join(r.StateDir, stateFileName))
	}
	reader, err := manifest.NewReader(r.Paths, skip)
	if err != nil {
		return err
	}
	if r.StateDir != "" {
		file, stored, err := openState(r.StateDir)
		if err != nil {
			return err
		}
		defer file.close()
		r.file, r.store = file, newStore(stored)
		r.certifier.folder = r.StateDir
	}
	r.store.namedOnly = r.Group.exists()
	r.lookAtNetworks()
	r.decide(reader.Set())
	r.lookAtHost()
	r.serve()
	sets := make(chan *manifest.Set)
	r.background.Go(func() { reader.Follow(ctx, sets) })
	r.loop(ctx, sets)

	if r.Group.exists() {
		// A drain would keep new clients out for as long as one watch stays open, while a peer could serve them.
		r.announcer.stop(r.cutAnnounced)
	}
	for key := range r.frontends {
		r.retire(key)
	}
	// The addresses stay until the last answer has gone out from them.
	r.background.Wait()
	r.announcer.stop(nil)
	return nil
}

// lookAtHost reports whether the host's addresses have changed. At boot it may have none yet.
func (r *runner) lookAtHost() bool {
	own, err := ownAddresses()
	if err != nil {
		own = slices.Clone(r.own)
	}
	own = slices.DeleteFunc(own, func(address netip.Addr) bool {
		_, announced := r.announcer.config.Addresses[address]
		return announced && !slices.Contains(r.Group.Peers, address)
	})
	r.announcer.identify(own)
	changed := !slices.Equal(own, r.own)
	r.own = own
	return changed
}

// lookAtNetworks reports whether the reserved addresses have changed. It keeps the last ones if the host cannot be read.
func (r *runner) lookAtNetworks() bool {
	if time.Since(r.networksReadAt) < networksInterval {
		return false
	}
	r.networksReadAt = time.Now()
	reserved, err := reservedHere()
	if err != nil || maps.Equal(reserved, r.store.reserved) {
		return false
	}
	r.store.reserved = reserved
	return true
}

func (r *runner) loop(ctx context.Context, sets <-chan *manifest.Set) {
	retries := time.NewTicker(retryInterval)
	defer retries.Stop()
	for changed := true; ; {
		if changed {
			r.OnStatus(r.status())
		}
		r.resolver.begin(ctx, &r.background, r.current.names)
		changed = true
		select {
		case <-ctx.Done():
			return
		case set := <-sets:
			r.decide(set)
			r.serve()
		case answer := <-r.resolver.answers:
			if r.resolver.take(answer, r.store.Names) {
				r.decide(r.current.set)
				r.serve()
			}
		case <-r.announcer.changed:
		case <-retries.C:
			changed = r.retry()
		}
	}
}

// decide resolves the files, and saves the result before anything is served from it.
// If that fails, it resolves them again without giving any claim a new address, so that what is recorded is still served.
func (r *runner) decide(set *manifest.Set) {
	draft := r.store.draft()
	r.current = resolve(set, draft, time.Now())
	if !r.commit(draft) {
		r.store.unsaved = true
		r.current = resolve(set, r.store, time.Now())
	}
	r.certifier.decide(r.current, time.Now())
}

// commit saves a draft and makes it the store. It reports whether it could.
func (r *runner) commit(draft *store) bool {
	if r.file != nil {
		r.saveError = r.file.save(draft.records)
	}
	if r.saveError != nil {
		r.unsaved = draft
		return false
	}
	r.store, r.unsaved = draft, nil
	return true
}

// retry reports whether it tried anything that the status shows.
func (r *runner) retry() bool {
	tried := r.unsaved != nil
	saved := r.unsaved != nil && r.commit(r.unsaved)
	if r.lookAtNetworks() || saved {
		r.decide(r.current.set)
		r.serve()
		tried = true
	}
	if r.certifier.outdated(time.Now()) {
		r.certifier.decide(r.current, time.Now())
		r.serve()
		tried = true
	}
	if r.lookAtHost() {
		r.serve()
		tried = true
	}
	reopened := false
	for _, front := range r.frontends {
		if front.troubled() {
			front.apply()
			reopened = true
		}
		tried = front.noteChecks() || tried
	}
	if reopened {
		r.announce()
	}
	r.announcer.retry()
	return tried || reopened
}
