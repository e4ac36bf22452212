// Package clusterkeys is the content of the Secret berth-feed, and the rules for rotating it. It does no I/O.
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

// The entries of the Secret. The keys in use have no prefix at any stage, so every release reads them.
const (
	entryCertificate = "tls.crt"
	entryPrivateKey  = "tls.key"
	entryHeartbeat   = "heartbeat-key"
	entryClusterID   = "cluster-id"
	entryStage       = "rotation-stage"
	otherPrefix      = "other-"
)

// Stage says how far a rotation has come. Pods that are one stage apart still understand each other.
type Stage string

// The stages, in order.
const (
	// Idle means that no rotation is under way.
	Idle Stage = ""
	// Trust means that pods use the old keys and accept the new ones too.
	Trust Stage = "trust"
	// Use means that pods use the new keys and accept the old ones too.
	Use Stage = "use"
	// Drop means that the old keys are deleted, and that some pods may not know it yet.
	Drop Stage = "drop"
)

// Set is one generation of keys.
type Set struct {
	// Certificate and PrivateKey are the feed's, in PEM.
	Certificate []byte
	PrivateKey  secret.Bytes
	Heartbeat   secret.Bytes
}

func newSet() (Set, error) {
	certificate, key, err := feed.NewCertificate()
	return Set{Certificate: certificate, PrivateKey: key, Heartbeat: []byte(rand.Text() + rand.Text())}, err
}

// derive makes a token that only a reader of the Secret can work out, and that reveals neither the key nor another token.
func (s Set) derive(purpose string) []byte {
	sum := sha256.Sum256(append([]byte(purpose+"\n"), s.PrivateKey...))
	return sum[:]
}

// ReplicaToken is what one operator shows another.
func (s Set) ReplicaToken() secret.Bytes { return s.derive("replica token") }

// MetricsToken is what scrapers and the CLI send to the admin ports.
func (s Set) MetricsToken() string { return hex.EncodeToString(s.derive("metrics token")) }

// Ring is all the keys of a cluster.
type Ring struct {
	ClusterID string
	Stage     Stage
	InUse     Set
	// Other is accepted but not used. It is the new set at stage Trust, the old set at stage Use, and otherwise nil.
	Other *Set
}

// New makes the keys of a new cluster.
func New() (Ring, error) {
	set, err := newSet()
	return Ring{ClusterID: rand.Text(), InUse: set}, err
}

// Parse reads the Secret's data.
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
	set := Set{Certificate: data[prefix+entryCertificate], PrivateKey: data[prefix+entryPrivateKey], Heartbeat: data[prefix+entryHeartbeat]}
	if _, err := tls.X509KeyPair(set.Certificate, set.PrivateKey); err != nil {
		return Set{}, fmt.Errorf("its %s and %s are not a certificate and its key: %w", prefix+entryCertificate, prefix+entryPrivateKey, err)
	}
	if len(set.Heartbeat) == 0 {
		return Set{}, fmt.Errorf("it lacks %s", prefix+entryHeartbeat)
	}
	return set, nil
}

// Data is what the Secret stores.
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

// Advance returns the ring of the next stage. It is safe to store only once every pod has the keys of this stage.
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

// Accepted lists the valid sets. Their order is the same at the stages Trust and Use, so no pod waits for its kubelet between those.
func (r Ring) Accepted() []Set {
	sets := []Set{r.InUse}
	if r.Other != nil {
		sets = append(sets, *r.Other)
	}
	slices.SortFunc(sets, func(x, y Set) int { return bytes.Compare(x.Certificate, y.Certificate) })
	return sets
}

// Certificates is what receivers of the feed trust, in PEM.
func (r Ring) Certificates() []byte {
	var certificates [][]byte
	for _, set := range r.Accepted() {
		certificates = append(certificates, set.Certificate)
	}
	return bytes.Join(certificates, []byte("\n"))
}

// Cluster is the speakers' part.
func (r Ring) Cluster() speakerapi.Cluster {
	cluster := speakerapi.Cluster{ID: r.ClusterID, Key: r.InUse.Heartbeat}
	if r.Other != nil {
		cluster.OtherKey = r.Other.Heartbeat
	}
	return cluster
}

// AdminPolicy admits the metrics token of each valid set.
func (r Ring) AdminPolicy() adminauth.Policy {
	var policy adminauth.Policy
	for _, set := range r.Accepted() {
		policy.TokenDigests = append(policy.TokenDigests, adminauth.Digest(set.MetricsToken()))
	}
	return policy
}

// Fingerprints is what a pod reports once it holds this ring's keys and no others.
func (r Ring) Fingerprints() feed.Keys {
	return feed.Keys{
		Certificates: feed.CertificatesFingerprint(r.Certificates()),
		Heartbeats:   feed.HeartbeatsFingerprint(r.Cluster()),
		Tokens:       feed.TokensFingerprint(r.AdminPolicy()),
	}
}
