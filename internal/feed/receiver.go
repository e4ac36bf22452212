package feed

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/berth-lb/berth/internal/feed/adminauth"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/feed/trafficapi"
)

// This file has a pod's end of the feed. A receiver dials an operator replica, and merges each update into its
// document. It passes each new version (an Edition) to the speaker or proxy, and reports the digest of the version that
// was applied. A snapshot is an update with the whole document. Its revision says how recent the replica's view of the
// cluster is.

const (
	// dialTimeout is short, because the feed's Service may still list a replica whose node is dead.
	dialTimeout = time.Second
	minRedial   = 100 * time.Millisecond
	maxRedial   = 2 * time.Second
	// defaultRefuseOlderFor is longer than a lagging replica needs to catch up. If no newer snapshot arrives in that
	// time, the cluster's own revisions have gone back, as they do after a restore of etcd.
	defaultRefuseOlderFor = time.Minute
)

// ReceiverOptions connect a Receiver to the speaker or proxy that runs it.
type ReceiverOptions struct {
	Logger *slog.Logger
	// Source returns the feed's address and credentials. It is called before each dial, so that a new token or CA takes
	// effect. It is also called at each ping, so that a new CA is reported.
	Source func() (Source, error)
	// Apply is called with each new document. If Apply fails, the receiver reports the error instead of an
	// acknowledgement, and calls Apply again later.
	Apply func(*Edition) error
	// StateFile, if set, is where the last applied document is saved for a restart. The document contains private keys,
	// so the file belongs on tmpfs.
	StateFile string
	// MaxStateCopyBytes is the size of the largest state file that fits in memory twice. Zero means no limit. A file on
	// tmpfs counts as the pod's memory, and a save normally writes the new file beside the old one. For a larger
	// document, the old file is removed first, so a kill at that moment leaves no file.
	MaxStateCopyBytes int64
	// RefuseOlderFor is how long the receiver refuses snapshots that are older than its document. The default is a minute.
	RefuseOlderFor time.Duration
}

// Receiver is a pod's end of the feed. It receives one document and sends the pod's reports. While no operator can be
// reached, the pod keeps the last document.
type Receiver struct {
	options ReceiverOptions
	// reportChanged is raised when report needs to be sent.
	reportChanged Signal
	// stateChanged is raised when lastGood needs to be saved.
	stateChanged Signal
	// traffic has the traffic report that waits to be sent, if there is one.
	traffic chan *trafficapi.Report

	// The next three fields need no lock. Only Run and the session that it waits for use them.

	// latest is the last document that was received or restored.
	latest state
	// applied is true once options.Apply has accepted the latest document.
	applied bool
	// refusingSince is when the receiver began to refuse older snapshots, or zero.
	refusingSince time.Time

	mu sync.Mutex
	// lastGood is the last document that options.Apply accepted.
	lastGood    state
	report      Report
	adminPolicy adminauth.Policy
}

// NewReceiver returns a receiver. Call Run to connect it.
func NewReceiver(options ReceiverOptions) *Receiver {
	return &Receiver{options: options, reportChanged: NewSignal(), stateChanged: NewSignal(), traffic: make(chan *trafficapi.Report, 1)}
}

// ReportSpeaker sends a speaker's report to the operator. It never blocks.
func (r *Receiver) ReportSpeaker(report speakerapi.Report) {
	r.updateReport(func(current *Report) { current.Speaker = &report })
}

// ReportHost tells the operator how a speaker's node is set up. It never blocks.
func (r *Receiver) ReportHost(host speakerapi.Host) {
	r.updateReport(func(current *Report) { current.Host = &host })
}

// ReportTakenPorts tells the operator which ports a proxy cannot open. It never blocks.
func (r *Receiver) ReportTakenPorts(ports []string) {
	r.updateReport(func(current *Report) { current.TakenPorts = ports })
}

// ReportPodIPs tells the operator a proxy's own IPs. It never blocks.
func (r *Receiver) ReportPodIPs(ips []netip.Addr) {
	r.updateReport(func(current *Report) { current.PodIPs = ips })
}

// ReportTraffic sends a proxy's traffic report to the operator. It never blocks. The report replaces one that has not
// been sent, because after an outage the operator would take an old report for a new one. Only one goroutine may call it.
func (r *Receiver) ReportTraffic(report trafficapi.Report) {
	select {
	case <-r.traffic:
	default:
	}
	r.traffic <- &report
}

// updateReport runs the given function on the report, with r.mu locked. It then raises the report's Stamp, and queues
// the report to be sent.
func (r *Receiver) updateReport(change func(*Report)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.report)
	// The clock keeps stamps growing across a restart of the pod. The +1 keeps them growing if the clock goes back.
	r.report.Stamp = max(r.report.Stamp+1, time.Now().UnixNano())
	r.reportChanged.Raise()
}

// Run applies the saved document, if there is one. It then stays connected to the feed until the context ends, and
// redials with a growing delay after each failure.
func (r *Receiver) Run(ctx context.Context) {
	if r.options.StateFile != "" {
		r.restore()
		restored := r.latest.Edition
		var saving sync.WaitGroup
		defer saving.Wait()
		saving.Go(func() { r.runSaver(ctx, restored) })
	}
	var lastLogged time.Time
	for wait := minRedial; ; wait = min(2*wait, maxRedial) {
		began := time.Now()
		err := r.RunOnce(ctx)
		if ctx.Err() != nil {
			return
		}
		if time.Since(began) > 2*serverIdleTimeout {
			wait = minRedial // The session worked for a while, so this is a new failure.
		}
		if time.Since(lastLogged) > 30*time.Second {
			r.options.Logger.Warn("no feed from the operator; keeping the last state and redialling", "error", err)
			lastLogged = time.Now()
		}
		r.applyLatest()                   // A document that failed to apply is retried even while there is no operator.
		pause(ctx, wait/2+rand.N(wait/2)) // The random part keeps pods from all redialling at once.
	}
}

// RunOnce dials the feed and runs one session. It returns the error that ended the session.
func (r *Receiver) RunOnce(ctx context.Context) error {
	source, err := r.options.Source()
	if err != nil {
		return err
	}
	raw, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", source.Address)
	if err != nil {
		return err
	}
	defer raw.Close()
	ctx, end := context.WithCancel(ctx)
	defer end()
	group, ctx := errgroup.WithContext(ctx)
	// The group's context ends when the caller's context does, or when either goroutine below fails. A blocked read or
	// write does not watch that context, so close the connection to interrupt it.
	defer context.AfterFunc(ctx, func() { _ = raw.Close() })()

	tlsConfig := &tls.Config{RootCAs: source.CA, ServerName: ServerName, MinVersion: tls.VersionTLS13}
	w := newWire(tls.Client(raw, tlsConfig), serverIdleTimeout)
	// The first write does the TLS handshake. The handshake also reads, so it needs a read deadline.
	if err := raw.SetReadDeadline(time.Now().Add(serverIdleTimeout)); err != nil {
		return err
	}
	if err := send(w, hello{Version: version, Token: source.Token, Digest: r.latestEdition().Digest()}); err != nil {
		return fmt.Errorf("start a session with the operator at %s: %w", source.Address, err)
	}
	group.Go(func() error { return r.sendReports(ctx, w) })
	group.Go(func() error { return r.receiveUpdates(w) })
	return group.Wait()
}

// latestEdition returns the latest document, or an empty one if there is none yet.
func (r *Receiver) latestEdition() *Edition {
	return cmp.Or(r.latest.Edition, &Edition{})
}

// sendReports sends the report at the start of a session and after each change. It also sends an empty report as a
// ping, once in each pingInterval.
func (r *Receiver) sendReports(ctx context.Context, w *wire) error {
	ticker := time.NewTicker(pingInterval)
	defer ticker.Stop()
	r.reportCertificates()
	r.reportChanged.Raise()
	for {
		var message Report
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ticker.C:
			r.reportCertificates()
		case message.Traffic = <-r.traffic:
		case <-r.reportChanged:
			r.mu.Lock()
			message = r.report
			r.mu.Unlock()
		}
		if err := send(w, message); err != nil {
			return err
		}
	}
}

// receiveUpdates reads and applies the server's messages until the session fails.
func (r *Receiver) receiveUpdates(w *wire) error {
	for {
		w.bytesLeft = unlimited // This is only a very large number, which each read counts down.
		message, err := readUpdate(w.decoder, r.latestEdition())
		if err != nil {
			return err
		}
		if message.Refusal != "" {
			return errors.New("refused: " + message.Refusal)
		}
		if message.AdminPolicy != nil {
			r.setAdminPolicy(*message.AdminPolicy)
		}
		if message.Digest != "" {
			if err := r.acceptUpdate(message); err != nil {
				return err
			}
		}
		r.applyLatest()
	}
}

// acceptUpdate merges an update into r.latest. It refuses an update whose result has the wrong digest.
//
// It also refuses a snapshot that is older than the pod's document, because the replica probably lags behind. After
// RefuseOlderFor with nothing newer, it accepts the older snapshot, because the cluster's revisions have then gone back.
func (r *Receiver) acceptUpdate(message update) error {
	if message.Snapshot && message.Revision < r.latest.revision {
		if r.refusingSince.IsZero() {
			r.refusingSince = time.Now()
		}
		if time.Since(r.refusingSince) < cmp.Or(r.options.RefuseOlderFor, defaultRefuseOlderFor) {
			return fmt.Errorf("the operator offered revision %d of the configuration, but this pod already has revision %d",
				message.Revision, r.latest.revision)
		}
	}
	r.refusingSince = time.Time{}
	next := r.latestEdition().withUpdate(message)
	if digest := next.Digest(); digest != message.Digest {
		return fmt.Errorf("the updated configuration has digest %s, but the operator expects %s", digest, message.Digest)
	}
	// An update that leaves the content as it was need not be applied again.
	r.applied = r.applied && next.equal(r.latest.Edition)
	r.latest = state{next, message.Revision}
	return nil
}

// applyLatest passes the latest document to options.Apply, unless Apply has already accepted that document. It reports
// the outcome to the operator.
func (r *Receiver) applyLatest() {
	if r.applied || r.latest.Edition == nil {
		return
	}
	if err := r.options.Apply(r.latest.Edition); err != nil {
		r.mu.Lock()
		alreadyReported := r.report.Error == err.Error()
		r.mu.Unlock()
		if !alreadyReported {
			r.options.Logger.Error("cannot apply the configuration from the operator; trying again", "error", err)
			r.updateReport(func(report *Report) { report.Error = err.Error() })
		}
		return
	}
	r.applied = true
	r.updateReport(func(report *Report) {
		report.Digest = r.latest.Digest()
		report.Error = ""
		r.lastGood = r.latest // This is not part of the report, but needs r.mu, which updateReport has locked.
	})
	r.stateChanged.Raise()
}
