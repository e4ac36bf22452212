package plan

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	berthv1 "github.com/berth-lb/berth/api/v1"
)

const (
	maxBalancerName = 63
	// Short enough that a pod's name, with its two suffixes, keeps the whole hash.
	maxChildName = 46
	// Enough that a tenant cannot search for a claim name that collides with another's.
	hashBytes = 8
)

// BalancerName is the name of the LoadBalancer that Berth makes for an owner: KIND.NAMESPACE.NAME.
func BalancerName(owner berthv1.ClaimRef) string {
	name := strings.ToLower(kindOf(owner)) + "." + owner.Namespace + "." + owner.Name
	if len(name) <= maxBalancerName {
		return name
	}
	return hashed(name, name, maxBalancerName)
}

// ChildName is the name of a LoadBalancer's Deployment, Service and other
// children. It always has a hash, since a-b.c and a.b-c look alike without their dots.
func ChildName(balancer string) string {
	readable := strings.TrimPrefix(balancer, strings.ToLower(berthv1.KindLoadBalancerClaim)+".")
	return hashed("lb-"+strings.ReplaceAll(readable, ".", "-"), balancer, maxChildName)
}

// IsChildName says whether a name is one that ChildName could give.
func IsChildName(name string) bool {
	hash := name[strings.LastIndex(name, "-")+1:]
	_, err := hex.DecodeString(hash)
	return strings.HasPrefix(name, "lb-") && len(hash) == 2*hashBytes && err == nil
}

// IngressClassName is the IngressClass of a claim: NAMESPACE.NAME.
func IngressClassName(claim types.NamespacedName) string { return claim.Namespace + "." + claim.Name }

func hashed(readable, identity string, limit int) string {
	sum := sha256.Sum256([]byte(identity))
	suffix := "-" + hex.EncodeToString(sum[:hashBytes])
	return strings.TrimRight(readable[:min(len(readable), limit-len(suffix))], "-.") + suffix
}

// kindOf fills in the default that the API server would, for objects read from files.
func kindOf(ref berthv1.ClaimRef) string {
	return cmp.Or(ref.Kind, berthv1.KindLoadBalancerClaim)
}

// claimKey is the NAMESPACE/NAME of the claim that a reference names, or of its Gateway's stand-in, or else empty.
func claimKey(ref *berthv1.ClaimRef) string {
	switch {
	case ref == nil:
	case kindOf(*ref) == berthv1.KindLoadBalancerClaim && !strings.Contains(ref.Name, "."):
		return ref.Namespace + "/" + ref.Name
	case ref.Kind == berthv1.KindGateway:
		return StandInKey(types.NamespacedName{Namespace: ref.Namespace, Name: ref.Name}).String()
	}
	return ""
}

func title(owner berthv1.ClaimRef) string {
	return kindInMessages(owner) + " " + owner.Namespace + "/" + owner.Name
}

func kindInMessages(owner berthv1.ClaimRef) string {
	return strings.Replace(kindOf(owner), berthv1.KindLoadBalancerClaim, "claim", 1)
}

// sample lists a few names for a message.
func sample(names []string) string {
	const most = 8
	if len(names) > most {
		return strings.Join(names[:most], ", ") + ", ..."
	}
	return strings.Join(names, ", ")
}
