package operator

import (
	"context"
	"crypto/subtle"
	"crypto/tls"
	"crypto/x509"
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

const (
	contactInterval = 3 * time.Second
	contactTimeout  = 5 * time.Second
	// outOfTouch is how long a replica serves from a cache that may have gone stale.
	outOfTouch = 10 * time.Second
)

// credentials are what every replica shares through Secret berth-feed.
type credentials struct {
	data        map[string][]byte
	ring        clusterkeys.Ring
	certificate tls.Certificate
	roots       *x509.CertPool
	cluster     speakerapi.Cluster
	// replicaToken is what one replica shows another. Only a reader of the Secret can work it out.
	replicaToken secret.Bytes
}

// keepContact reads the Secret over and over, which also shows whether the API server is there.
func (o *Operator) keepContact(ctx context.Context) {
	lastContact := time.Now()
	for {
		err := o.loadCredentials(ctx)
		switch {
		case ctx.Err() != nil:
			return
		case err == nil:
			lastContact = time.Now()
			o.inTouch.Store(true)
		default:
			o.Logger.Warn("cannot read the feed's credentials; trying again", "error", err)
			if time.Since(lastContact) > outOfTouch {
				o.inTouch.Store(false)
			}
		}
		interval := contactInterval
		if err != nil {
			interval = time.Second
		}
		if !wait.For(ctx, interval) {
			return
		}
	}
}

func (o *Operator) loadCredentials(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, contactTimeout)
	defer cancel()
	known := o.credentials.Load()
	stored := &corev1.Secret{ObjectMeta: o.sharedMeta(children.FeedName)}
	err := o.api.Get(ctx, client.ObjectKeyFromObject(stored), stored)
	if apierrors.IsNotFound(err) {
		// Putting back the same credentials costs no proxy its feed.
		if known != nil {
			stored.Data = known.data
		} else if stored.Data, err = newCredentials(); err != nil {
			return err
		}
		err = o.api.Create(ctx, stored.DeepCopy())
	}
	if err != nil || known != nil && reflect.DeepEqual(known.data, stored.Data) {
		return err
	}
	parsed, err := parseCredentials(stored.Data)
	if err != nil {
		return fmt.Errorf("the Secret %s/%s is damaged; delete it to have it made again: %w", stored.Namespace, stored.Name, err)
	}
	// A token is checked only when a session starts. Sessions end before the keys change, so that a deleted pod is never sent
	// the new ones. They end again afterwards, so that none outlives the certificate or the token that it began with.
	rotated := known != nil && known.ring.Fingerprints() != parsed.ring.Fingerprints()
	if rotated {
		o.server.Disconnect()
	}
	o.credentials.Store(parsed)
	if rotated {
		o.server.Disconnect()
	}
	o.worldChanged.Raise()
	return nil
}

func newCredentials() (map[string][]byte, error) {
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
		data: data, ring: ring, certificate: certificate, roots: roots, cluster: ring.Cluster(), replicaToken: ring.InUse.ReplicaToken(),
	}, nil
}

// isReplicaToken accepts the token of either set of keys, since replicas reach a stage of a rotation at different times.
func (c *credentials) isReplicaToken(token secret.Bytes) bool {
	return slices.ContainsFunc(c.ring.Accepted(), func(set clusterkeys.Set) bool {
		return subtle.ConstantTimeCompare(token, set.ReplicaToken()) == 1
	})
}

// sharedMeta is for what the operator makes once, not per load balancer.
func (o *Options) sharedMeta(name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Name: name, Namespace: o.namespace(), Labels: map[string]string{berthv1.LabelManagedBy: berthv1.ManagedByBerth}}
}
