package feed

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	"github.com/berth-lb/berth/internal/feed/adminauth"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// This file is about cryptographic keys and tokens, not the keys of a document. A pod reports a fingerprint, which is a
// short hash, of each kind that it has loaded. The admin policy says who may read a proxy's admin port.

// Keys has the fingerprints of the keys that a pod has loaded. A key rotation starts its next stage only when every pod
// reports the expected fingerprints.
type Keys struct {
	// Certificates is the fingerprint of the feed certificates that the pod trusts.
	Certificates string `json:"certificates,omitempty"`
	// Heartbeats is the fingerprint of the key that a speaker signs its heartbeats with, and of the second key that it
	// accepts during a rotation.
	Heartbeats string `json:"heartbeats,omitempty"`
	// Tokens is the fingerprint of the metrics tokens that the pod accepts.
	Tokens string `json:"tokens,omitempty"`
}

// CertificatesFingerprint computes Keys.Certificates from the content of mount.CAFile.
func CertificatesFingerprint(bundle []byte) string { return fingerprint(bundle) }

// HeartbeatsFingerprint computes Keys.Heartbeats from a speaker's config.
func HeartbeatsFingerprint(cluster speakerapi.Cluster) string {
	return fingerprint(cluster.Key, cluster.OtherKey)
}

// TokensFingerprint computes Keys.Tokens from a policy.
func TokensFingerprint(policy adminauth.Policy) string {
	var digests [][]byte
	for _, digest := range policy.TokenDigests {
		digests = append(digests, []byte(digest))
	}
	return fingerprint(digests...)
}

func fingerprint(parts ...[]byte) string {
	sum := sha256.New()
	for _, part := range parts {
		_, _ = fmt.Fprintf(sum, "berth fingerprint %d:%s", len(part), part) // Writing to a hash never fails.
	}
	return hex.EncodeToString(sum.Sum(nil)[:8])
}

// AdminPolicy returns the last policy that an operator sent. Until the first policy arrives, the result admits nobody.
func (r *Receiver) AdminPolicy() adminauth.Policy {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.adminPolicy
}

func (r *Receiver) setAdminPolicy(policy adminauth.Policy) {
	r.updateReport(func(report *Report) {
		r.adminPolicy = policy
		report.Keys.Tokens = TokensFingerprint(policy)
	})
}

// ReportHeartbeatKeys tells the operator which heartbeat keys a speaker now uses. It never blocks.
func (r *Receiver) ReportHeartbeatKeys(cluster speakerapi.Cluster) {
	keys := HeartbeatsFingerprint(cluster)
	r.updateReport(func(report *Report) { report.Keys.Heartbeats = keys })
}

// reportCertificates reads the trusted certificates again, and reports their fingerprint if it has changed. That tells
// the operator when the kubelet has refreshed the file that the next dial will use.
func (r *Receiver) reportCertificates() {
	source, err := r.options.Source()
	if err != nil {
		return // The next dial reports the error.
	}
	r.mu.Lock()
	reported := r.report.Keys.Certificates
	r.mu.Unlock()
	if source.CAFingerprint != reported {
		r.updateReport(func(report *Report) { report.Keys.Certificates = source.CAFingerprint })
	}
}
