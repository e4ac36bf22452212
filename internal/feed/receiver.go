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
)

const (
	// dialTimeout is short, since the Service may still list a replica whose node is dead.
	dialTimeout = time.Second
	minRedial   = 100 * time.Millisecond
	maxRedial   = 2 * time.Second
	// defaultPatience is longer than a replica's watches take to catch up. When
	// nothing newer comes by then, the cluster itself went back in time, as after a restore of etcd.
	defaultPatience = time.Minute
)

// ReceiverOptions connect a receiver to its program.
type ReceiverOptions struct {
	Logger *slog.Logger
	// Source is asked before each dial, so that a new token or CA takes effect, and at each ping, to report a new CA.
	Source func() (Source, error)
	// Apply gets each new document. One that fails is not acknowledged, and is tried again.
	Apply func(*Edition) error
	// StateFile, if set, keeps the last good document across a restart. It holds keys, so belongs on tmpfs.
	StateFile string
	// SpareBytes, unless zero, is the largest state file that there is memory to have twice.
	// A larger one is removed before the next is written, so a kill just then leaves none.
	SpareBytes int64
	// Patience is how long older snapshots are refused. Default: a minute.
	Patience time.Duration
}

// Receiver follows one document, and keeps it while no operator can be reached.
type Receiver struct {
	options ReceiverOptions
	// unsent and unsaved are raised when the report and the good state change.
	unsent, unsaved Signal

	// These belong to Run's goroutine.
	latest        state
	applied       bool
	refusingSince time.Time

	mu          sync.Mutex
	good        state
	report      Report
	adminPolicy adminauth.Policy
}

// NewReceiver makes a receiver that does nothing until Run.
func NewReceiver(options ReceiverOptions) *Receiver {
	return &Receiver{options: options, unsent: NewSignal(), unsaved: NewSignal()}
}

// ReportSpeaker passes on what a speaker sees. It never blocks.
func (r *Receiver) ReportSpeaker(report speakerapi.Report) {
	r.amendReport(func(current *Report) { current.Speaker = &report })
}

// ReportHost passes on how a speaker's node is set up. It never blocks.
func (r *Receiver) ReportHost(host speakerapi.Host) {
	r.amendReport(func(current *Report) { current.Host = &host })
}

// ReportTakenPorts passes on the ports that a proxy finds taken. It never blocks.
func (r *Receiver) ReportTakenPorts(ports []string) {
	r.amendReport(func(current *Report) { current.TakenPorts = ports })
}

// ReportPodIPs passes on a proxy's own addresses. It never blocks.
func (r *Receiver) ReportPodIPs(ips []netip.Addr) {
	r.amendReport(func(current *Report) { current.PodIPs = ips })
}

func (r *Receiver) amendReport(amend func(*Report)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	amend(&r.report)
	r.report.Stamp = max(r.report.Stamp+1, time.Now().UnixNano())
	r.unsent.Raise()
}

// Run applies the saved document, if there is one, and then follows the feed until the context ends.
func (r *Receiver) Run(ctx context.Context) {
	if r.options.StateFile != "" {
		r.restore()
		restored := r.latest.Edition
		var saving sync.WaitGroup
		defer saving.Wait()
		saving.Go(func() { r.keepSaving(ctx, restored) })
	}
	var lastLogged time.Time
	for wait := minRedial; ; wait = min(2*wait, maxRedial) {
		began := time.Now()
		err := r.RunOnce(ctx)
		if ctx.Err() != nil {
			return
		}
		if time.Since(began) > 2*serverSilence {
			wait = minRedial
		}
		if time.Since(lastLogged) > 30*time.Second {
			r.options.Logger.Warn("no feed from the operator; keeping the last state and redialling", "error", err)
			lastLogged = time.Now()
		}
		r.apply()
		pause(ctx, wait/2+rand.N(wait/2))
	}
}

// RunOnce follows the feed over one connection, and says why that ended.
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
	defer context.AfterFunc(ctx, func() { _ = raw.Close() })()

	w := newWire(tls.Client(raw, &tls.Config{RootCAs: source.CA, ServerName: ServerName, MinVersion: tls.VersionTLS13}), serverSilence)
	// The first write shakes hands, and so reads too.
	if err := raw.SetReadDeadline(time.Now().Add(serverSilence)); err != nil {
		return err
	}
	if err := send(w, hello{Version: version, Token: source.Token, Digest: r.known().Digest()}); err != nil {
		return fmt.Errorf("greet %s: %w", source.Address, err)
	}
	group.Go(func() error { return r.sendReports(ctx, w) })
	group.Go(func() error { return r.follow(w) })
	return group.Wait()
}

func (r *Receiver) known() *Edition {
	return cmp.Or(r.latest.Edition, &Edition{})
}

func (r *Receiver) sendReports(ctx context.Context, w *wire) error {
	ticker := time.NewTicker(pingInterval)
	defer ticker.Stop()
	r.reportCertificates()
	r.unsent.Raise()
	for {
		var message Report
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-ticker.C:
			r.reportCertificates()
		case <-r.unsent:
			r.mu.Lock()
			message = r.report
			r.mu.Unlock()
		}
		if err := send(w, message); err != nil {
			return err
		}
	}
}

func (r *Receiver) follow(w *wire) error {
	for {
		w.allowance = unlimited
		message, err := readUpdate(w.decoder, r.known())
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
			if err := r.accept(message); err != nil {
				return err
			}
		}
		r.apply()
	}
}

func (r *Receiver) accept(message update) error {
	if message.Snapshot && message.Revision < r.latest.revision {
		if r.refusingSince.IsZero() {
			r.refusingSince = time.Now()
		}
		if time.Since(r.refusingSince) < cmp.Or(r.options.Patience, defaultPatience) {
			return fmt.Errorf("the operator offered revision %d, which is older than %d", message.Revision, r.latest.revision)
		}
	}
	r.refusingSince = time.Time{}
	next := r.known().with(message)
	if digest := next.Digest(); digest != message.Digest {
		return fmt.Errorf("an update gave digest %s in place of %s", digest, message.Digest)
	}
	r.applied = r.applied && next.equal(r.latest.Edition)
	r.latest = state{next, message.Revision}
	return nil
}

// apply hands the latest document to the program, unless it has it already.
func (r *Receiver) apply() {
	if r.applied || r.latest.Edition == nil {
		return
	}
	if err := r.options.Apply(r.latest.Edition); err != nil {
		r.mu.Lock()
		known := r.report.Error == err.Error()
		r.mu.Unlock()
		if !known {
			r.options.Logger.Error("cannot apply the feed's state; trying again", "error", err)
			r.amendReport(func(report *Report) { report.Error = err.Error() })
		}
		return
	}
	r.applied = true
	r.amendReport(func(report *Report) {
		report.Digest, report.Error = r.latest.Digest(), ""
		r.good = r.latest
	})
	r.unsaved.Raise()
}
