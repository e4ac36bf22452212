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

// cachedPolicy is a policy with the inputs that it was made from.
type cachedPolicy struct {
	credentials *credentials
	view        *view
	annotation  string
	policy      adminauth.Policy
}

// adminPolicy says who may read this replica's metrics port and the proxies' admin ports.
// Every feed session asks at each message, so the answer is kept until an input changes.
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
		if namespace := named(next.view.Namespaces, o.namespace()); namespace != nil {
			next.annotation = namespace.Annotations[adminauth.AnnotationOpenTo]
		}
	}
	openTo, err := adminauth.ParseOpenTo(next.annotation)
	if err != nil && (last == nil || last.annotation != next.annotation) {
		o.Logger.Error("every scraper needs the token", "namespace", o.namespace(), "error", err)
	}
	next.policy = next.credentials.ring.AdminPolicy()
	next.policy.OpenTo = openTo
	o.lastPolicy.Store(new(next))
	return next.policy
}

// ensureMetricsSecret publishes the metrics token in a Secret of its own, so that a scraper needs no right to read the keys.
func (p *pass) ensureMetricsSecret(ctx context.Context) error {
	desired := &corev1.Secret{ObjectMeta: p.options.sharedMeta(adminauth.SecretName), Data: map[string][]byte{
		adminauth.SecretKey: []byte(p.credentials.ring.InUse.MetricsToken()),
	}}
	_, err := ensure(ctx, p, desired, p.view.OwnSecrets[adminauth.SecretName], func(from, to *corev1.Secret) { to.Data = from.Data })
	return err
}

// serveKeyReport tells `berth rotate-keys` which keys this replica and its receivers hold.
func (o *Operator) serveKeyReport(w http.ResponseWriter, _ *http.Request) {
	report := clusterkeys.Report{Own: o.credentials.Load().ring.Fingerprints(), Pods: map[string]feed.Keys{}}
	// A speaker that connects gets the published config, which may be older than the credentials.
	published, err := feed.DecodeConfig(o.server.Edition(topicSpeakers))
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	report.Own.Heartbeats = feed.HeartbeatsFingerprint(published.Cluster)
	for pod, entry := range o.board.Local() {
		report.Pods[pod] = entry.Report.Keys
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(report) // The client has gone.
}
