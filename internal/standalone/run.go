package standalone

import (
	"context"
	"log/slog"
	"net/netip"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/berth-lb/berth/internal/manifest"
)

// retryInterval is how often a port, a speaker, a lookup or a save that failed is tried again.
const retryInterval = time.Second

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
	store     *store
	file      *stateFile
	saveError error
	current   *resolution
	frontends map[frontendKey]*frontend
	handovers handovers
	announcer *announcer
	certifier certifier
	resolver  resolver
	// own holds the host's addresses, without the claims'.
	own []netip.Addr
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
	if r.decide(reader.Set()); r.saveError != nil {
		return r.saveError
	}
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

func (r *runner) decide(set *manifest.Set) {
	r.current = resolve(set, r.store, time.Now())
	r.certifier.decide(r.current, time.Now())
	r.save()
}

func (r *runner) save() {
	if r.file != nil {
		r.saveError = r.file.save(r.store.records)
	}
}

// retry reports whether it tried anything that the status shows.
func (r *runner) retry() bool {
	tried := r.saveError != nil
	if tried {
		r.save()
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
