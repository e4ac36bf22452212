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

	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/feed/trafficapi"
	"github.com/berth-lb/berth/internal/standalone/manifest"
)

// This file has the main loop of `berth run`. Each change is resolved into a plan and route tables, saved, served and
// reported. The plan is made in a draft, which is a copy of the store of load balancers. The draft replaces the store
// only once it is saved, so a restart never loses an address that was served. A frontend is one claim's proxy on one
// address.

const (
	// retryInterval is the time between attempts to open a port, start the speaker, look up a name or save the state.
	retryInterval = time.Second
	// networksInterval is the time between reads of the host's routing table. It is longer than retryInterval, because
	// a host that is a router can have very many routes.
	networksInterval = 5 * time.Second
)

// Options configure Run.
type Options struct {
	// Paths are the manifest files to serve, or folders of them.
	Paths []string
	// StateDir is the folder that keeps the load balancers and the CA between runs. If it is empty, neither is saved.
	StateDir string
	// OnStatus is called after every event that may have changed the status. Run applies no edit until it returns.
	OnStatus func(Status)
	// Logger gets the logs of the proxies and the speaker. By default they are discarded.
	Logger *slog.Logger
	// Listen opens the claims' TCP ports. The default is the function Listen.
	Listen ListenFunc
	// LookUp resolves the endpoints that are DNS names. The default is the system's resolver.
	LookUp LookUpFunc
	// Group lists the hosts that share the addresses with this host.
	Group Group
	// SharePorts lets a TCP listener use the same port as one of its backends on this host.
	SharePorts bool
	// Metrics is where Prometheus can scrape the process.
	Metrics MetricsPort
}

// runner is the state of one call of Run. Only Run's goroutine uses it, so it has no lock.
type runner struct {
	Options
	store *store
	// stateFile is nil if there is no state folder.
	stateFile *stateFile
	// unsavedDraft is the version of the store that could not be saved, and saveError says why.
	// Both are nil after a successful save.
	unsavedDraft *store
	saveError    error
	// current is the resolution that is being served.
	current      *resolution
	frontends    map[frontendKey]*frontend
	closingPorts closingPorts
	traffic      *trafficHistories
	metrics      *metrics
	announcer    *announcer
	issuer       issuer
	dns          dnsResolver
	// hostAddresses are the host's own addresses. They do not include the addresses that the speaker adds for claims.
	hostAddresses []netip.Addr
	// networksReadAt is when the reserved addresses were last read.
	networksReadAt time.Time
	// background counts the goroutines of the file watcher, the DNS lookups and the proxies that are draining.
	background sync.WaitGroup
}

// Run serves the manifests and follows their edits until ctx ends. It then drains the proxies.
// Run returns an error only if it cannot start. Later problems are reported in the status.
func Run(ctx context.Context, options Options) error {
	r, err := newRunner(options)
	if err != nil {
		return err
	}
	// The state folder may be inside a folder of manifests, and its JSON file is not a manifest.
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
		r.stateFile = file
		r.store = newStore(stored)
		r.issuer.folder = r.StateDir
	}
	stopMetrics, err := r.Metrics.serve(r.Listen, r.metrics)
	if err != nil {
		return err
	}
	defer stopMetrics()
	// Hosts in a group could choose different free addresses, so each claim must ask for specific ones.
	r.store.onlyNamedAddresses = r.Group.hasPeers()
	r.refreshReservedAddresses()
	r.resolveAndSave(reader.Set())
	r.refreshHostAddresses()
	r.serve()

	sets := make(chan *manifest.Set)
	r.background.Go(func() { reader.Follow(ctx, sets) })
	r.loop(ctx, sets)
	r.shutDown()
	return nil
}

// newRunner fills in the defaults of the options, checks the group and reads the group's key.
func newRunner(options Options) (*runner, error) {
	if options.Logger == nil {
		options.Logger = slog.New(slog.DiscardHandler)
	}
	if options.Listen == nil {
		options.Listen = Listen
		if options.SharePorts {
			options.Listen = listenShared
		}
	}
	if options.LookUp == nil {
		options.LookUp = systemLookUp
	}
	if err := options.Group.Validate(); err != nil {
		return nil, err
	}
	announcer, err := newAnnouncer(options.Logger, options.Group)
	if err != nil {
		return nil, err
	}
	return &runner{
		Options:      options,
		store:        newStore(records{}),
		frontends:    map[frontendKey]*frontend{},
		closingPorts: closingPorts{},
		traffic:      &trafficHistories{byClaim: map[types.NamespacedName]*trafficapi.History{}},
		metrics:      newMetrics(),
		announcer:    announcer,
		dns:          dnsResolver{lookUp: options.LookUp, answers: make(chan dnsAnswer), lookups: map[string]*lookupState{}},
	}, nil
}

// loop handles edits, DNS answers, the speaker's reports and retries, one at a time, until ctx ends.
func (r *runner) loop(ctx context.Context, sets <-chan *manifest.Set) {
	retries := time.NewTicker(retryInterval)
	defer retries.Stop()
	statusMayDiffer := true
	for {
		if statusMayDiffer {
			status := r.status()
			r.metrics.status.Store(&status)
			r.OnStatus(status)
		}
		r.dns.startDueLookups(ctx, &r.background, r.current.endpointNames)
		statusMayDiffer = true
		select {
		case <-ctx.Done():
			return
		case set := <-sets:
			r.resolveAndSave(set)
			r.serve()
		case answer := <-r.dns.answers:
			if r.dns.recordAnswer(answer, r.store.Names) {
				r.resolveAndSave(r.current.set)
				r.serve()
			}
		case <-r.announcer.changed:
		case <-retries.C:
			statusMayDiffer = r.pollAndRetry()
		}
	}
}

// shutDown stops the proxies and the speaker, and returns once all have stopped.
func (r *runner) shutDown() {
	if r.Group.hasPeers() {
		// Hand the addresses over to the peers at once, with no drain. One long request, such as a Kubernetes watch,
		// would keep the drain going and new clients out, though a peer could serve them.
		r.announcer.stop(r.cutAnnouncedConnections)
	}
	for key := range r.frontends {
		r.drainFrontend(key)
	}
	// On a single host the speaker stops last, because the responses of the drain are sent from its addresses.
	r.background.Wait()
	r.announcer.stop(nil)
}

// refreshHostAddresses reads the host's own addresses, and reports whether they have changed.
// At boot the host may have none yet. If the interfaces cannot be read, the last addresses are kept.
func (r *runner) refreshHostAddresses() (changed bool) {
	addresses, err := readHostAddresses()
	if err != nil {
		addresses = slices.Clone(r.hostAddresses)
	}
	// The speaker adds the claims' addresses to the interfaces, and those are not the host's own. An address that is
	// given with --peer stays even if a claim has it, because the host finds its name by that address.
	addresses = slices.DeleteFunc(addresses, func(address netip.Addr) bool {
		_, announced := r.announcer.config.Addresses[address]
		return announced && !slices.Contains(r.Group.Peers, address)
	})
	r.announcer.updateNodeName(addresses)
	changed = !slices.Equal(addresses, r.hostAddresses)
	r.hostAddresses = addresses
	return changed
}

// refreshReservedAddresses reads the network, broadcast and gateway addresses, which pools must skip, and reports whether
// they have changed. It reads at most once in networksInterval. If the read fails, the last addresses are kept.
func (r *runner) refreshReservedAddresses() (changed bool) {
	if time.Since(r.networksReadAt) < networksInterval {
		return false
	}
	r.networksReadAt = time.Now()
	reserved, err := readReservedAddresses()
	if err != nil || maps.Equal(reserved, r.store.reservedAddresses) {
		return false
	}
	r.store.reservedAddresses = reserved
	return true
}

// resolveAndSave resolves the files into r.current, and saves the result before anything is served from it.
// If the save fails, it resolves the files again and gives no claim a new address. The addresses that are already
// in the state file are still served.
func (r *runner) resolveAndSave(set *manifest.Set) {
	draft := r.store.newDraft()
	r.current = resolveFiles(set, draft, time.Now())
	if !r.commit(draft) {
		r.store.cannotSave = true
		r.current = resolveFiles(set, r.store, time.Now())
	}
	r.issuer.issue(r.current, time.Now())
}

// commit saves a draft and makes it the runner's store. It reports whether the save succeeded.
func (r *runner) commit(draft *store) bool {
	if r.stateFile != nil {
		r.saveError = r.stateFile.save(draft.records)
	}
	if r.saveError != nil {
		r.unsavedDraft = draft
		return false
	}
	r.store = draft
	r.unsavedDraft = nil
	return true
}

// pollAndRetry checks the things that send no event: the host's networks, the certificates and the health checks.
// It also retries a failed save, port or speaker. It reports whether the status may have changed.
func (r *runner) pollAndRetry() (statusMayDiffer bool) {
	saved := false
	if r.unsavedDraft != nil {
		saved = r.commit(r.unsavedDraft)
		statusMayDiffer = true
	}
	reservedChanged := r.refreshReservedAddresses()
	if reservedChanged || saved {
		r.resolveAndSave(r.current.set)
		r.serve()
		statusMayDiffer = true
	}
	if r.issuer.isOutdated(time.Now()) {
		r.issuer.issue(r.current, time.Now())
		r.serve()
		statusMayDiffer = true
	}
	if r.refreshHostAddresses() {
		r.serve()
		statusMayDiffer = true
	}
	reapplied := false
	for _, front := range r.frontends {
		if front.hasFailure() {
			front.apply()
			reapplied = true
		}
		if front.refreshFailingEndpoints() {
			statusMayDiffer = true
		}
	}
	if reapplied { // A port that has opened may make this host eligible for its address.
		r.announce()
	}
	r.announcer.restartIfFailed()
	return statusMayDiffer || reapplied
}
