// Package clusterkeys defines the keys in the Secret berth-feed, and the rules for rotating them. It does no I/O.
// The operator uses it to read the Secret, and `berth rotate-keys` uses it to step through a rotation.
//
// A set is one generation of keys. A ring is the Secret's whole content, which has two sets during a rotation.
// A rotation passes through stages, and moves on only when every pod has reported the fingerprints (hashes) of its keys.
//
// Start with Ring in ring.go. The file progress.go finds the pods that have not loaded a stage's keys yet.
package clusterkeys

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"encoding/hex"
	"fmt"
	"slices"

	"github.com/berth-lb/berth/internal/base/secret"
	"github.com/berth-lb/berth/internal/feed"
	"github.com/berth-lb/berth/internal/feed/adminauth"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// These are the names of the entries in the Secret's data. The entries of the set in use have no prefix at any stage,
// so that older releases can read them too. Those of the set that is accepted but not in use start with otherPrefix.
const (
	entryCertificate = "tls.crt"
	entryPrivateKey  = "tls.key"
	entryHeartbeat   = "heartbeat-key"
	entryClusterID   = "cluster-id"
	entryStage       = "rotation-stage"
	otherPrefix      = "other-"
)

// Stage is how far a key rotation has come. Pods that are one stage apart still accept each other's keys.
type Stage string

// The stages, in order.
const (
	// Idle means that no rotation is under way.
	Idle Stage = ""
	// Trust means that pods use the old keys and accept the new ones too.
	Trust Stage = "trust"
	// Use means that pods use the new keys and accept the old ones too.
	Use Stage = "use"
	// Drop means that the old keys are deleted from the Secret, but some pods may still accept them.
	Drop Stage = "drop"
)

// Set is one generation of keys.
type Set struct {
	// Certificate and PrivateKey are the feed's TLS certificate and key, in PEM.
	Certificate []byte
	PrivateKey  secret.Bytes
	// Heartbeat is the key with which speakers sign their heartbeats.
	Heartbeat secret.Bytes
}

func newSet() (Set, error) {
	certificate, key, err := feed.NewCertificate()
	return Set{Certificate: certificate, PrivateKey: key, Heartbeat: []byte(rand.Text() + rand.Text())}, err
}

// derive computes a token for one purpose from the private key. The token reveals neither the key nor the token of another purpose.
func (s Set) derive(purpose string) []byte {
	sum := sha256.Sum256(append([]byte(purpose+"\n"), s.PrivateKey...))
	return sum[:]
}

// ReplicaToken returns the token with which one operator replica authenticates to another.
func (s Set) ReplicaToken() secret.Bytes { return s.derive("replica token") }

// MetricsToken returns the token that scrapers and the CLI send to the metrics and admin ports.
func (s Set) MetricsToken() string { return hex.EncodeToString(s.derive("metrics token")) }

// Ring is the whole content of the Secret: the cluster's ID, the keys in use and, during a rotation, a second set of keys.
type Ring struct {
	ClusterID string
	Stage     Stage
	InUse     Set
	// Other is accepted but not used. It is the new set at stage Trust, the old set at stage Use, and otherwise nil.
	Other *Set
}

// New generates the ID and keys of a new cluster.
func New() (Ring, error) {
	set, err := newSet()
	return Ring{ClusterID: rand.Text(), InUse: set}, err
}

// Parse decodes the Secret's data. An error calls the Secret "it", so the caller must name the Secret first.
func Parse(data map[string][]byte) (Ring, error) {
	ring := Ring{ClusterID: string(data[entryClusterID]), Stage: Stage(data[entryStage])}
	if ring.ClusterID == "" {
		return Ring{}, fmt.Errorf("it lacks %s", entryClusterID)
	}
	var err error
	ring.InUse, err = parseSet(data, "")
	if err != nil {
		return Ring{}, err
	}
	switch ring.Stage {
	case Idle, Drop:
		return ring, nil
	case Trust, Use:
		other, err := parseSet(data, otherPrefix)
		if err != nil {
			return Ring{}, err
		}
		ring.Other = &other
		return ring, nil
	}
	return Ring{}, fmt.Errorf("its %s is %q, which is not %s, %s or %s", entryStage, ring.Stage, Trust, Use, Drop)
}

func parseSet(data map[string][]byte, prefix string) (Set, error) {
	set := Set{
		Certificate: data[prefix+entryCertificate],
		PrivateKey:  data[prefix+entryPrivateKey],
		Heartbeat:   data[prefix+entryHeartbeat],
	}
	if _, err := tls.X509KeyPair(set.Certificate, set.PrivateKey); err != nil {
		return Set{}, fmt.Errorf("its %s and %s are not a certificate and its key: %w",
			prefix+entryCertificate, prefix+entryPrivateKey, err)
	}
	if len(set.Heartbeat) == 0 {
		return Set{}, fmt.Errorf("it lacks %s", prefix+entryHeartbeat)
	}
	return set, nil
}

// Data encodes the ring as the Secret's data.
func (r Ring) Data() map[string][]byte {
	data := map[string][]byte{entryClusterID: []byte(r.ClusterID)}
	put := func(prefix string, set Set) {
		data[prefix+entryCertificate] = set.Certificate
		data[prefix+entryPrivateKey] = set.PrivateKey
		data[prefix+entryHeartbeat] = set.Heartbeat
	}
	put("", r.InUse)
	if r.Other != nil {
		put(otherPrefix, *r.Other)
	}
	if r.Stage != Idle {
		data[entryStage] = []byte(r.Stage)
	}
	return data
}

// Advance returns the ring of the next stage. Store the result only after every pod has loaded the keys of the current stage.
func (r Ring) Advance() (Ring, error) {
	switch r.Stage {
	case Idle:
		fresh, err := newSet()
		return Ring{ClusterID: r.ClusterID, Stage: Trust, InUse: r.InUse, Other: &fresh}, err
	case Trust:
		return Ring{ClusterID: r.ClusterID, Stage: Use, InUse: *r.Other, Other: &r.InUse}, nil
	case Use:
		return Ring{ClusterID: r.ClusterID, Stage: Drop, InUse: r.InUse}, nil
	default:
		return Ring{ClusterID: r.ClusterID, InUse: r.InUse}, nil
	}
}

// Accepted returns the sets of keys that pods accept. The order is the same at the stages Trust and Use.
// So the ConfigMap with the certificates does not change between those stages, and no pod has to wait for its kubelet to refresh it.
func (r Ring) Accepted() []Set {
	sets := []Set{r.InUse}
	if r.Other != nil {
		sets = append(sets, *r.Other)
	}
	slices.SortFunc(sets, func(x, y Set) int { return bytes.Compare(x.Certificate, y.Certificate) })
	return sets
}

// Certificates returns the certificates that the feed's clients must trust, in PEM.
func (r Ring) Certificates() []byte {
	var certificates [][]byte
	for _, set := range r.Accepted() {
		certificates = append(certificates, set.Certificate)
	}
	return bytes.Join(certificates, []byte("\n"))
}

// Cluster returns what the speakers need: the cluster's ID and the heartbeat keys.
func (r Ring) Cluster() speakerapi.Cluster {
	cluster := speakerapi.Cluster{ID: r.ClusterID, Key: r.InUse.Heartbeat}
	if r.Other != nil {
		cluster.OtherKey = r.Other.Heartbeat
	}
	return cluster
}

// AdminPolicy returns a policy that admits the metrics token of each accepted set.
func (r Ring) AdminPolicy() adminauth.Policy {
	var policy adminauth.Policy
	for _, set := range r.Accepted() {
		policy.TokenDigests = append(policy.TokenDigests, adminauth.Digest(set.MetricsToken()))
	}
	return policy
}

// Fingerprints returns the fingerprints that a pod reports once it has loaded this ring's keys and no others.
func (r Ring) Fingerprints() feed.Keys {
	return feed.Keys{
		Certificates: feed.CertificatesFingerprint(r.Certificates()),
		Heartbeats:   feed.HeartbeatsFingerprint(r.Cluster()),
		Tokens:       feed.TokensFingerprint(r.AdminPolicy()),
	}
}
