package operator

import (
	"context"
	"encoding/json"
	"net/http"

	corev1 "k8s.io/api/core/v1"

	"github.com/berth-lb/berth/internal/feed"
	"github.com/berth-lb/berth/internal/feed/adminauth"
	"github.com/berth-lb/berth/internal/operator/clusterkeys"
)

// This file decides who may read the operator's metrics port and the proxies' admin ports. A client needs the metrics
// token, which is derived from the feed's private key. An admin can also open the ports to ranges of client IPs, with
// an annotation on Berth's namespace. The file also has the report on keys that the metrics port serves to
// `berth rotate-keys`.
//
// The ring (clusterkeys.Ring) is the cluster's keys: the set in use and, during a rotation, a second set.

// cachedPolicy is a result of adminPolicy, with the inputs that it was made from.
type cachedPolicy struct {
	credentials *credentials
	view        *view
	annotation  string
	policy      adminauth.Policy
}

// adminPolicy returns who may read this replica's metrics port and the proxies' admin ports.
// Every feed session calls it for each message, so the result is cached until an input changes.
func (o *Operator) adminPolicy() adminauth.Policy {
	next := cachedPolicy{credentials: o.credentials.Load(), view: o.view.Load()}
	if next.credentials == nil {
		return adminauth.Policy{}
	}
	last := o.lastPolicy.Load()
	if last != nil && last.credentials == next.credentials && last.view == next.view {
		return last.policy
	}
	if next.view != nil {
		if namespace := findByName(next.view.Namespaces, o.namespace()); namespace != nil {
			next.annotation = namespace.Annotations[adminauth.AnnotationOpenTo]
		}
	}
	openTo, err := adminauth.ParseOpenTo(next.annotation)
	if err != nil && (last == nil || last.annotation != next.annotation) {
		o.Logger.Error("ignoring an invalid annotation on Berth's namespace, so every scraper needs the metrics token",
			"namespace", o.namespace(), "error", err)
	}
	next.policy = next.credentials.ring.AdminPolicy()
	next.policy.OpenTo = openTo
	o.lastPolicy.Store(new(next))
	return next.policy
}

// ensureMetricsSecret copies the metrics token to a Secret of its own, so that a scraper needs no right to read the feed's keys.
func (r *reconciliation) ensureMetricsSecret(ctx context.Context) error {
	desired := &corev1.Secret{
		ObjectMeta: r.options.sharedMeta(adminauth.SecretName),
		Data:       map[string][]byte{adminauth.SecretKey: []byte(r.credentials.ring.InUse.MetricsToken())},
	}
	live := r.view.OwnSecrets[adminauth.SecretName]
	_, err := ensure(ctx, r, desired, live, func(from, to *corev1.Secret) { to.Data = from.Data })
	return err
}

// serveKeyReport tells `berth rotate-keys` which keys this replica and the pods connected to it have loaded.
// The credentials are never nil here, because adminPolicy admits no request until they are loaded.
func (o *Operator) serveKeyReport(w http.ResponseWriter, _ *http.Request) {
	report := clusterkeys.Report{Own: o.credentials.Load().ring.Fingerprints(), Pods: map[string]feed.Keys{}}
	// The heartbeat key is taken from the published config, because that is what a speaker gets. The credentials may be newer.
	published, err := feed.DecodeConfig(o.server.Edition(topicSpeakers))
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	report.Own.Heartbeats = feed.HeartbeatsFingerprint(published.Cluster)
	for pod, entry := range o.reports.Local() {
		report.Pods[pod] = entry.Report.Keys
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(report) // An error means that the client has disconnected.
}
