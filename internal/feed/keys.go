package feed

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	"github.com/berth-lb/berth/internal/feed/adminauth"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// Keys has fingerprints of the keys that a pod holds. A rotation waits for them at each stage.
type Keys struct {
	// Certificates stands for the feed's certificates that the pod trusts.
	Certificates string `json:"certificates,omitempty"`
	// Heartbeats stands for the key that a speaker signs with, and the other key that it accepts.
	Heartbeats string `json:"heartbeats,omitempty"`
	// Tokens stands for the metrics tokens that the pod accepts.
	Tokens string `json:"tokens,omitempty"`
}

// CertificatesFingerprint is Keys.Certificates for the content of mount.CAFile.
func CertificatesFingerprint(bundle []byte) string { return fingerprint(bundle) }

// HeartbeatsFingerprint is Keys.Heartbeats for a speaker's config.
func HeartbeatsFingerprint(cluster speakerapi.Cluster) string {
	return fingerprint(cluster.Key, cluster.OtherKey)
}

// TokensFingerprint is Keys.Tokens for a policy.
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
		_, _ = fmt.Fprintf(sum, "berth fingerprint %d:%s", len(part), part) // A hash takes every write.
	}
	return hex.EncodeToString(sum.Sum(nil)[:8])
}

// AdminPolicy is the last policy that an operator sent. It admits nobody until one has come.
func (r *Receiver) AdminPolicy() adminauth.Policy {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.adminPolicy
}

func (r *Receiver) setAdminPolicy(policy adminauth.Policy) {
	r.amendReport(func(report *Report) {
		r.adminPolicy = policy
		report.Keys.Tokens = TokensFingerprint(policy)
	})
}

// ReportHeartbeatKeys passes on which keys a speaker now uses. It never blocks.
func (r *Receiver) ReportHeartbeatKeys(cluster speakerapi.Cluster) {
	keys := HeartbeatsFingerprint(cluster)
	r.amendReport(func(report *Report) { report.Keys.Heartbeats = keys })
}

// reportCertificates tells the operator when the kubelet has refreshed the certificates that the next dial will trust.
func (r *Receiver) reportCertificates() {
	source, err := r.options.Source()
	if err != nil {
		return // The next dial reports the error.
	}
	r.mu.Lock()
	reported := r.report.Keys.Certificates
	r.mu.Unlock()
	if source.CAFingerprint != reported {
		r.amendReport(func(report *Report) { report.Keys.Certificates = source.CAFingerprint })
	}
}
