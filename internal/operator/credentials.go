package operator

import (
	"context"
	"crypto/subtle"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/secret"
	"github.com/berth-lb/berth/internal/base/wait"
	"github.com/berth-lb/berth/internal/control/children"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
	"github.com/berth-lb/berth/internal/operator/clusterkeys"
)

// This file loads the Secret berth-feed, which has the feed's TLS certificate and the speakers' heartbeat key. During
// `berth rotate-keys`, the Secret has both the old and the new keys. clusterkeys.Ring is its decoded content. A session
// is one connection to the feed.

const (
	credentialsPollInterval = 3 * time.Second
	apiCallTimeout          = 5 * time.Second
	// maxAPIOutage is how long a replica goes on serving from its cache after it has lost the API server.
	maxAPIOutage = 10 * time.Second
)

// errDamagedSecret means that the API server returned the Secret berth-feed, but its content cannot be parsed.
var errDamagedSecret = errors.New("is damaged")

// credentials is the parsed content of the Secret berth-feed, which all replicas share.
type credentials struct {
	// data is the Secret's data, from which the other fields are derived.
	data map[string][]byte
	ring clusterkeys.Ring
	// certificate is what this replica serves the feed with, and roots verifies the other replicas.
	certificate tls.Certificate
	roots       *x509.CertPool
	// cluster is the cluster ID and the heartbeat keys, for the speakers.
	cluster speakerapi.Cluster
	// replicaToken authenticates this replica to the other replicas. Only a reader of the Secret can compute it.
	replicaToken secret.Bytes
}

// pollCredentials loads the Secret berth-feed every few seconds until the context ends.
// These reads also serve as the check that the API server is reachable, so pollCredentials sets apiReachable.
func (o *Operator) pollCredentials(ctx context.Context) {
	lastContact := time.Now()
	var damageLoggedAt time.Time
	for {
		err := o.loadCredentials(ctx)
		switch {
		case ctx.Err() != nil:
			return
		case err == nil:
			lastContact = time.Now()
			o.apiReachable.Store(true)
		case errors.Is(err, errDamagedSecret):
			// The API server has answered. A replica that loaded the keys earlier goes on serving with them.
			lastContact = time.Now()
			hasKeys := o.credentials.Load() != nil
			o.apiReachable.Store(hasKeys)
			if time.Since(damageLoggedAt) > time.Minute {
				damageLoggedAt = time.Now()
				o.Logger.Error("cannot load the feed's keys", "usingEarlierKeys", hasKeys, "error", err)
			}
		default:
			o.Logger.Warn("cannot read or create the Secret berth-feed through the API server; trying again", "error", err)
			if time.Since(lastContact) > maxAPIOutage {
				o.apiReachable.Store(false)
			}
		}
		interval := credentialsPollInterval
		if err != nil {
			interval = time.Second
		}
		if !wait.For(ctx, interval) {
			return
		}
	}
}

// loadCredentials reads the Secret berth-feed, or creates it if it is missing. If the Secret has changed, the new keys take effect.
func (o *Operator) loadCredentials(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, apiCallTimeout)
	defer cancel()
	known := o.credentials.Load()
	stored := &corev1.Secret{ObjectMeta: o.sharedMeta(children.FeedName)}
	err := o.api.Get(ctx, client.ObjectKeyFromObject(stored), stored)
	if apierrors.IsNotFound(err) {
		if known != nil {
			// A deleted Secret is restored with the same keys, so that no pod loses its connection to the feed.
			stored.Data = known.data
		} else {
			stored.Data, err = newCredentialsData()
			if err != nil {
				return err
			}
		}
		err = o.api.Create(ctx, stored.DeepCopy())
	}
	if err != nil {
		return err
	}
	if known != nil && reflect.DeepEqual(known.data, stored.Data) {
		return nil
	}
	parsed, err := parseCredentials(stored.Data)
	if err != nil {
		return fmt.Errorf("the Secret %s/%s %w: %w; delete it, and the operator creates it again",
			stored.Namespace, stored.Name, errDamagedSecret, err)
	}
	// A token is checked only when a session starts. Sessions are ended before the keys change, so that a deleted pod is never sent
	// the new keys. They are ended again afterwards, so that no session outlives the certificate or the token that it began with.
	rotated := known != nil && known.ring.Fingerprints() != parsed.ring.Fingerprints()
	if rotated {
		o.server.Disconnect()
	}
	o.credentials.Store(parsed)
	if rotated {
		o.server.Disconnect()
	}
	o.clusterChanged.Raise()
	return nil
}

// newCredentialsData generates the Secret's data for a new cluster.
func newCredentialsData() (map[string][]byte, error) {
	ring, err := clusterkeys.New()
	return ring.Data(), err
}

func parseCredentials(data map[string][]byte) (*credentials, error) {
	ring, err := clusterkeys.Parse(data)
	if err != nil {
		return nil, err
	}
	certificate, err := tls.X509KeyPair(ring.InUse.Certificate, ring.InUse.PrivateKey)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(ring.Certificates())
	return &credentials{
		data:         data,
		ring:         ring,
		certificate:  certificate,
		roots:        roots,
		cluster:      ring.Cluster(),
		replicaToken: ring.InUse.ReplicaToken(),
	}, nil
}

// isReplicaToken reports whether a token is another replica's. During a key rotation it accepts the token of both the old
// and the new keys, because the replicas reach each stage at different times.
func (c *credentials) isReplicaToken(token secret.Bytes) bool {
	return slices.ContainsFunc(c.ring.Accepted(), func(set clusterkeys.Set) bool {
		return subtle.ConstantTimeCompare(token, set.ReplicaToken()) == 1
	})
}

// sharedMeta returns the metadata of an object that the operator creates in Berth's namespace.
// The labels do not tie the object to any one load balancer.
func (o *Options) sharedMeta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Name:      name,
		Namespace: o.namespace(),
		Labels:    map[string]string{berthv1.LabelManagedBy: berthv1.ManagedByBerth},
	}
}
