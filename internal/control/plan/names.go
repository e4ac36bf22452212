package plan

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	berthv1 "github.com/berth-lb/berth/api/v1"
)

const (
	// maxBalancerName is the longest value of a label.
	maxBalancerName = 63
	// maxChildName leaves space for the two suffixes that Kubernetes adds to a pod's name, so the hash is never cut.
	maxChildName = 46
	// hashBytes is long enough that a tenant cannot search for a claim name that collides with another team's.
	hashBytes = 8
)

// BalancerName returns the name of the LoadBalancer that Berth creates for an owner: KIND.NAMESPACE.NAME.
// A name that is too long is shortened, and ends in a hash.
func BalancerName(owner berthv1.ClaimRef) string {
	name := strings.ToLower(kindOf(owner)) + "." + owner.Namespace + "." + owner.Name
	if len(name) <= maxBalancerName {
		return name
	}
	return withHashSuffix(name, name, maxBalancerName)
}

// ChildName returns the name of a LoadBalancer's children: the Deployment, Service and other objects that run its
// proxies. The name always ends in a hash, because the LoadBalancer's dots become dashes, which makes a-b.c and a.b-c
// the same.
func ChildName(balancer string) string {
	readable := strings.TrimPrefix(balancer, strings.ToLower(berthv1.KindLoadBalancerClaim)+".")
	return withHashSuffix("lb-"+strings.ReplaceAll(readable, ".", "-"), balancer, maxChildName)
}

// IsChildName reports whether ChildName could have returned the name.
func IsChildName(name string) bool {
	hash := name[strings.LastIndex(name, "-")+1:]
	_, err := hex.DecodeString(hash)
	return strings.HasPrefix(name, "lb-") && len(hash) == 2*hashBytes && err == nil
}

// IngressClassName returns the name of a claim's IngressClass: NAMESPACE.NAME.
func IngressClassName(claim types.NamespacedName) string { return claim.Namespace + "." + claim.Name }

// withHashSuffix returns the argument readable, followed by a hash of the argument identity.
// It cuts the readable name so that the result has at most maxLength bytes.
func withHashSuffix(readable, identity string, maxLength int) string {
	sum := sha256.Sum256([]byte(identity))
	suffix := "-" + hex.EncodeToString(sum[:hashBytes])
	prefix := readable[:min(len(readable), maxLength-len(suffix))]
	return strings.TrimRight(prefix, "-.") + suffix
}

// kindOf returns a reference's kind. It applies the CRD's default, which an object that is read from a file may lack.
func kindOf(ref berthv1.ClaimRef) string {
	return cmp.Or(ref.Kind, berthv1.KindLoadBalancerClaim)
}

// claimKey returns the NAMESPACE/NAME of the claim that a reference names. For a Gateway, that is its synthetic claim.
// It returns "" for a nil reference and for a Service.
// It also returns "" for a claim name with a dot, which could otherwise be taken for a synthetic claim.
func claimKey(ref *berthv1.ClaimRef) string {
	switch {
	case ref == nil:
		return ""
	case kindOf(*ref) == berthv1.KindLoadBalancerClaim && !strings.Contains(ref.Name, "."):
		return ref.Namespace + "/" + ref.Name
	case ref.Kind == berthv1.KindGateway:
		return SyntheticClaimKey(types.NamespacedName{Namespace: ref.Namespace, Name: ref.Name}).String()
	}
	return ""
}

// title names an owner for a message, such as "claim shop/web" or "Service shop/dns".
func title(owner berthv1.ClaimRef) string {
	return kindInMessages(owner) + " " + owner.Namespace + "/" + owner.Name
}

// kindInMessages returns "claim", "Gateway" or "Service".
func kindInMessages(owner berthv1.ClaimRef) string {
	return strings.Replace(kindOf(owner), berthv1.KindLoadBalancerClaim, "claim", 1)
}

// formatList joins items for a message. It lists the first few, and counts the rest.
func formatList(items []string) string {
	const maxListed = 8
	if len(items) > maxListed {
		return fmt.Sprintf("%s and %d more", strings.Join(items[:maxListed], ", "), len(items)-maxListed)
	}
	return strings.Join(items, ", ")
}
