package operator

import (
	"context"
	"crypto/tls"

	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/resolve"
	"github.com/berth-lb/berth/internal/control/snapshot"
)

// These methods give package inspect/team what it needs to answer a team's CLI.

// Cluster returns the replica's latest snapshot, with its plan and route tables. The caller must not modify them.
func (o *Operator) Cluster() (*snapshot.Snapshot, resolve.Resolution, error) {
	if o.syncedCache.Load() == nil {
		return nil, resolve.Resolution{}, errNoView
	}
	v := o.view.Load()
	return v.Snapshot, v.Resolution, nil
}

// NamespaceOfToken returns the namespace of the ServiceAccount that a token for an audience belongs to.
func (o *Operator) NamespaceOfToken(ctx context.Context, token, audience string) (string, error) {
	_, account, err := o.reviewToken(ctx, token, audience)
	return account.Namespace, err
}

// ServerTLS returns TLS settings with the feed's certificate. The API server encrypts with it, but does not verify it.
func (o *Operator) ServerTLS() *tls.Config {
	return &tls.Config{MinVersion: tls.VersionTLS12, GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
		credentials := o.credentials.Load()
		if credentials == nil {
			return nil, errNoView
		}
		return &credentials.certificate, nil
	}}
}

// HasObject reports whether a Secret or ConfigMap exists. A snapshot lacks those that nothing refers to.
func (o *Operator) HasObject(object objectref.Ref) bool {
	synced := o.syncedCache.Load()
	return synced != nil && synced.Has(object)
}
