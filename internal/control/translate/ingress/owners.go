package ingress

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/base/objectref"
	"github.com/berth-lb/berth/internal/control/translate/annotations"
	"github.com/berth-lb/berth/internal/control/translate/hosts"
)

// On a shared claim, each host belongs to one namespace. Package hosts decides which, from a list of uses. A use records
// that one object routes one host.
// This file lists the uses of the members, which are the claim's Ingresses and the claim itself. It then applies the
// decisions to routes and certificates. When a namespace's rights to a host change, the groups of Ingresses on that host
// are marked as outdated, and so are translated again.

// GatewayHosts lists the hosts and certificates of the Gateways that share a claim's address.
type GatewayHosts struct {
	Uses []hosts.Use
	// Certificates are the Secrets of the Gateways' listeners.
	Certificates []CertificateUse
}

// CertificateUse is an object's use of a TLS Secret. Its embedded Use has no host.
// Some providers pick a certificate by the names in it. With such a provider, using the Secret is a use of each of those names.
type CertificateUse struct {
	hosts.Use
	Secret types.NamespacedName
}

// hostUses lists the hosts and certificates that one Ingress uses.
type hostUses struct {
	routed       []hosts.Use
	certificates []CertificateUse
	// fingerprint is equal for two versions of an Ingress that have the same uses.
	fingerprint string
}

// ownership has the owners of one table's hosts, and what is needed to tell when they must be decided again.
type ownership struct {
	// owners is nil while the claim is not shared.
	owners *hosts.Owners
	// changes has the uses that have been added or removed since the last decision, by fingerprint.
	changes map[string]usesChange
	// refusalsChanged is true if the set of members that exceed a limit has changed since the last decision.
	refusalsChanged bool

	// The next three fields are the other inputs of the last decision.
	target   Target
	gateways *GatewayHosts
	// recorded has the owners that the operator had stored.
	recorded hosts.Hosts
}

// usesChange is the net change in the number of members that have one fingerprint.
type usesChange struct {
	count  int
	routed []hosts.Use
}

func hostUsesOf(ingress *networkingv1.Ingress, settings *annotations.Settings, target Target) hostUses {
	sharedWith, _ := hosts.SharedWith(ingress.Annotations) // readOptions reports the error.
	use := hosts.Use{
		Key:        hosts.Key{Namespace: ingress.Namespace},
		Object:     sourceOf(ingress),
		Created:    ingress.CreationTimestamp.Time,
		SharedWith: sharedWith,
	}
	var uses hostUses
	routed := routedHosts(ingress, settings)
	for _, host := range routed {
		// Only the claim's own namespace may serve unknown hosts.
		if host != hosts.Any || ingress.Namespace == target.Claim.Namespace {
			use.Host = host
			uses.routed = append(uses.routed, use)
		}
	}
	var secrets []string
	for _, entry := range ingress.Spec.TLS {
		if entry.SecretName != "" {
			secrets = append(secrets, entry.SecretName)
			secret := types.NamespacedName{Namespace: ingress.Namespace, Name: entry.SecretName}
			uses.certificates = append(uses.certificates, CertificateUse{use, secret})
		}
	}
	uses.fingerprint = fmt.Sprint(use.Object, " ", use.Created.UnixNano(), sharedWith, routed, secrets)
	return uses
}

// routedHosts returns, sorted, the hosts whose requests an Ingress asks to serve. A rule with no host gives hosts.Any.
func routedHosts(ingress *networkingv1.Ingress, settings *annotations.Settings) []string {
	routed := appendValidHosts(nil, settings.Aliases...)
	for _, rule := range rulesOf(ingress) {
		switch {
		case ingress.Spec.DefaultBackend == nil && len(pathsOf(rule)) == 0:
			// The rule makes no route.
		case rule.Host == "":
			routed = append(routed, hosts.Any)
		case settings.RedirectWWW:
			routed = appendValidHosts(routed, rule.Host, toggleWWW(strings.ToLower(rule.Host)))
		default:
			routed = appendValidHosts(routed, rule.Host)
		}
	}
	slices.Sort(routed)
	return slices.Compact(routed)
}

// countChange records that a member with these uses was added (+1) or removed (-1).
// An edit that leaves an Ingress's uses as they were cancels out, so it causes no new decision.
func (o *ownership) countChange(uses hostUses, delta int) {
	if o.changes == nil {
		o.changes = map[string]usesChange{}
	}
	count := o.changes[uses.fingerprint].count + delta
	if count == 0 {
		delete(o.changes, uses.fingerprint)
	} else {
		o.changes[uses.fingerprint] = usesChange{count, uses.routed}
	}
}

// changedHosts returns the hosts of the members that were added or removed, and the hosts whose stored owner has changed.
func (o *ownership) changedHosts(recorded hosts.Hosts) map[string]bool {
	changed := map[string]bool{}
	for _, change := range o.changes {
		for _, use := range change.routed {
			changed[use.Host] = true
		}
	}
	if !reflect.DeepEqual(o.recorded, recorded) { // DeepEqual returns at once if both are the same map.
		for _, host := range o.recorded.Differences(recorded) {
			changed[host] = true
		}
	}
	return changed
}

// decideOwners updates the owners of a table's hosts. A group whose rights to a host have changed is marked as outdated.
// Where it can, it decides only the hosts that have changed.
func (t *Translator) decideOwners(table *claimTable, secretsChanged bool) {
	claim := table.target.Claim
	last := table.ownership
	next := ownership{
		owners:   last.owners,
		target:   table.target,
		gateways: t.input.GatewayHosts[claim],
		recorded: t.input.HostRecord[claim.String()],
	}
	changed := last.changedHosts(next.recorded)
	// Other namespaces can route hosts on the claim with Ingresses, or through a Gateway that shares its address.
	isShared := next.target.Namespaces != nil || next.gateways != nil
	affected := table.members
	switch {
	case !isShared:
		next.owners = nil
	case last.needsFullDecision(&next, changed, secretsChanged):
		uses := t.usesOfMembers(table.target, affected, next.gateways)
		next.owners = hosts.Decide(hosts.Input{Namespace: claim.Namespace, Grants: next.target.HostGrants, Uses: uses, Recorded: next.recorded})
	case len(changed) > 0:
		affected = table.membersAffectedBy(changed)
		uses := t.usesOfMembers(table.target, affected, next.gateways)
		uses = slices.DeleteFunc(uses, func(use hosts.Use) bool { return !changed[use.Host] })
		next.owners = last.owners.Revise(changed, uses, next.recorded)
	}
	table.ownership = next
	if next.owners != last.owners {
		t.markOutdatedByRights(table, affected, last.owners)
	}
}

// needsFullDecision reports whether every host must be decided again, because the changes may affect more than the changed hosts.
func (o *ownership) needsFullDecision(next *ownership, changedHosts map[string]bool, secretsChanged bool) bool {
	if o.owners == nil || o.refusalsChanged {
		return true
	}
	// Any member's certificate can name any host.
	certificatesMayDiffer := secretsChanged || len(o.changes)+len(changedHosts) > 0
	if next.target.Provider.PicksCertificatesByName && certificatesMayDiffer {
		return true
	}
	for host := range changedHosts {
		// A host's owner can affect the owner of a wildcard.
		if !o.owners.IsIndependent(host) {
			return true
		}
	}
	return !reflect.DeepEqual(o.target, next.target) || !reflect.DeepEqual(o.gateways, next.gateways)
}

// membersAffectedBy returns the members that name a changed host, or a wildcard over one, or that serve any host.
// It also returns every member that exceeds a limit, since such a member may be missing from the index by host.
func (t *claimTable) membersAffectedBy(changedHosts map[string]bool) map[*member]bool {
	names := maps.Clone(changedHosts)
	names[""] = true
	for host := range changedHosts {
		for _, wildcard := range hosts.WildcardsOver(host) {
			names[wildcard] = true
		}
	}
	members := map[*member]bool{}
	for m := range t.limitFaults {
		members[m] = true
	}
	for name := range names {
		for _, m := range t.byHost[name] {
			members[m] = true
		}
	}
	return members
}

// markOutdatedByRights marks a member's group as outdated if the member's rights differ between the earlier and the current owners.
// It compares the rights to the member's hosts, and to the names in the member's certificates.
func (t *Translator) markOutdatedByRights(table *claimTable, members map[*member]bool, earlier *hosts.Owners) {
	differsForSecret := map[types.NamespacedName]bool{} // Many members can use one Secret, so the answers are cached.
	for m := range members {
		if m.ingress == nil || m.group == nil {
			continue
		}
		namespace := m.ingress.Namespace
		rightsDiffer := func(host string) bool {
			return rightsToHost(earlier, namespace, host) != rightsToHost(table.ownership.owners, namespace, host)
		}
		outdated := slices.ContainsFunc(m.hosts, rightsDiffer)
		for _, certificate := range m.uses.certificates {
			if _, known := differsForSecret[certificate.Secret]; !known {
				names := t.hostsUsedByCertificate(table.target, certificate)
				differsForSecret[certificate.Secret] = slices.ContainsFunc(names, rightsDiffer)
			}
			outdated = outdated || differsForSecret[certificate.Secret]
		}
		if outdated {
			table.outdated[m.group] = true
		}
	}
}

// maxUncountedUses bounds the uses that the memory limits do not count: the names in certificates, and the hosts of
// Ingresses that exceed a limit. The bound is for each namespace.
// A use past the bound reserves no host for its namespace. It still cannot take another namespace's host.
const maxUncountedUses = 20_000

// usesOfMembers lists the uses of hosts by the given members, by the claim itself, and by the Gateways on the claim's address.
func (t *Translator) usesOfMembers(target Target, members map[*member]bool, gateways *GatewayHosts) []hosts.Use {
	uses := make([]hosts.Use, 0, len(members))
	var overLimit []*member
	var certificates []CertificateUse
	for m := range members {
		switch {
		case m.ingress == nil:
			// The claim's own uses are added below.
		case m.refusal.IsRefused():
			overLimit = append(overLimit, m)
		default:
			uses = append(uses, m.uses.routed...)
		}
		if target.Provider.PicksCertificatesByName {
			certificates = append(certificates, m.uses.certificates...)
		}
	}
	if gateways != nil {
		uses = append(uses, gateways.Uses...)
		certificates = append(certificates, gateways.Certificates...)
	}
	// The claim's uses have no creation time, so they count as older than any other.
	if gateways != nil && target.Namespaces != nil {
		// Reserve the unknown hosts for the claim's namespace. Otherwise a team's Gateway route with no hostname
		// would get the requests for every host that is reserved or refused.
		unknownHosts := hosts.Key{Namespace: target.Claim.Namespace, Host: hosts.Any}
		uses = append(uses, hosts.Use{Key: unknownHosts, Object: target.claimRef()})
	}
	if target.DefaultCertificateSecret != "" {
		use := hosts.Use{Key: hosts.Key{Namespace: target.Claim.Namespace}, Object: target.claimRef()}
		secret := types.NamespacedName{Namespace: target.Claim.Namespace, Name: target.DefaultCertificateSecret}
		certificates = append(certificates, CertificateUse{use, secret})
	}
	return t.appendUncountedUses(uses, target, certificates, overLimit)
}

// appendUncountedUses adds the names in the certificates, and then the hosts of the members that exceed a limit.
// It adds the oldest first, and stops at maxUncountedUses for each namespace.
func (t *Translator) appendUncountedUses(uses []hosts.Use, target Target, certificates []CertificateUse, overLimit []*member) []hosts.Use {
	added := map[string]int{}
	// allow returns how many of a namespace's next uses are within the bound, and counts them as added.
	allow := func(namespace string, wanted int) int {
		allowed := min(wanted, maxUncountedUses-added[namespace])
		added[namespace] += allowed
		return allowed
	}
	slices.SortFunc(certificates, func(x, y CertificateUse) int {
		return cmp.Or(x.Created.Compare(y.Created), objectref.Compare(x.Object, y.Object), compareNames(x.Secret, y.Secret))
	})
	for _, certificate := range certificates {
		names := t.hostsUsedByCertificate(target, certificate)
		for _, name := range names[:allow(certificate.Namespace, len(names))] {
			use := certificate.Use
			use.Host = name
			use.InCertificate = true
			uses = append(uses, use)
		}
	}
	slices.SortFunc(overLimit, func(x, y *member) int { return compareAge(x.ingress, y.ingress) })
	for _, m := range overLimit {
		uses = append(uses, m.uses.routed[:allow(m.ingress.Namespace, len(m.uses.routed))]...)
	}
	return uses
}

// hostsUsedByCertificate returns the names in a certificate that count as uses of hosts.
// The result is nil unless the provider picks certificates by their names.
//
// The claim's namespace may have certificates for every team's hosts, so only the wildcards in its certificates count.
// Such a wildcard reserves no name under it, but stops a team from serving its own certificate for the same wildcard.
func (t *Translator) hostsUsedByCertificate(target Target, certificate CertificateUse) []string {
	if !target.Provider.PicksCertificatesByName {
		return nil
	}
	t.resolver.recordReadsIn(nil) // This lookup is not a dependency of any group.
	names := t.resolver.secrets.keyPair(certificate.Secret).names.hosts
	if certificate.Namespace == target.Claim.Namespace {
		return slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !strings.HasPrefix(name, "*.") })
	}
	return names
}

// hostRights are one namespace's rights to one host. A group's routes depend on the owners of hosts only through these fields.
type hostRights struct {
	// allowed is true if the namespace may route the host.
	allowed bool
	// ownedOrGranted is true if the namespace owns the host, or has an admin's grant for it.
	ownedOrGranted bool
	// takenByGateway is true if another namespace routes the host on a Gateway, which then gets all of the host's requests.
	takenByGateway bool
}

func rightsToHost(owners *hosts.Owners, namespace, host string) hostRights {
	if host == "" {
		// checkRuleHost has its own check for a rule with no host, which only the claim's namespace passes.
		return hostRights{allowed: true, takenByGateway: owners.IsTakenByGateway(namespace, hosts.Any)}
	}
	return hostRights{
		allowed:        owners.Allows(hosts.Key{Namespace: namespace, Host: host}),
		ownedOrGranted: owners.OwnsOrIsGranted(namespace, host),
		takenByGateway: owners.IsTakenByGateway(namespace, host),
	}
}

// checkOwner returns a fault if the host belongs to another namespace, and the Ingress's namespace has no grant for it.
func (b *builder) checkOwner(ingress *networkingv1.Ingress, host string) *fault.Fault {
	if rightsToHost(b.owners, ingress.Namespace, host).allowed {
		return nil
	}
	return hosts.NotGranted(hosts.Key{Namespace: ingress.Namespace, Host: host}).Closing()
}

// reportIfTakenByGateway reports a fault if the Ingress shares a host with another namespace, which routes the host on a Gateway.
func (b *builder) reportIfTakenByGateway(ingress *networkingv1.Ingress, host string) {
	if rightsToHost(b.owners, ingress.Namespace, host).takenByGateway {
		b.report(ingress, fault.New(ReasonHostConflict,
			"another namespace routes %s on a Gateway, so the Gateway gets all requests for the host on the Gateway's ports", describeHost(host)).
			WithRemedy("move these paths to an HTTPRoute on that Gateway, or have the other namespace's grant withdrawn").Closing())
	}
}

// CheckCertificate returns a fault if the target's provider could serve a TLS Secret for another namespace's host.
// That can happen only on a shared claim whose provider picks certificates by their names.
// The hosts.Key gives the namespace that wants to serve the Secret, and whether for a Gateway. The key's Host is ignored.
func (r *Resolver) CheckCertificate(target Target, owners *hosts.Owners, user hosts.Key, secret types.NamespacedName) *fault.Fault {
	if !mustCheckCertificateNames(target, owners, user.Namespace) {
		return nil
	}
	names := r.secrets.keyPair(secret).names
	if names.err != nil { // The reason is not HostNotGranted, because no grant would help.
		return fault.New(ReasonInvalidCertificate, "TLS Secret %.253q is not served on a shared claim of provider %s: %w",
			secret.Name, target.Provider.Name, names.err)
	}
	for _, name := range names.hosts {
		user.Host = name
		if !owners.Allows(user) {
			return fault.New(ReasonHostNotGranted,
				"TLS Secret %.253q is not served, since provider %s would serve it for every name in its certificate: %w",
				secret.Name, target.Provider.Name, hosts.NotGranted(user))
		}
	}
	return nil
}

// mustCheckCertificateNames reports whether a name in one of a namespace's certificates could take another namespace's host.
func mustCheckCertificateNames(target Target, owners *hosts.Owners, namespace string) bool {
	return owners != nil && target.Provider.PicksCertificatesByName && namespace != target.Claim.Namespace
}

// checkCertificate calls CheckCertificate for an Ingress's Secret. It checks each Secret once, however many hosts use it.
func (b *builder) checkCertificate(secret types.NamespacedName) *fault.Fault {
	refusal, known := b.checkedSecrets[secret]
	if !known {
		refusal = b.CheckCertificate(b.target, b.owners, hosts.Key{Namespace: secret.Namespace}, secret)
		b.checkedSecrets[secret] = refusal
	}
	return refusal
}

// MayKeepLastGoodCertificate reports whether proxies may go on serving the last good certificate of a namespace's broken
// Secret.
// The translator no longer knows the names in that certificate. So the answer is false wherever those names could take
// another namespace's host.
func MayKeepLastGoodCertificate(target Target, owners *hosts.Owners, namespace string) bool {
	return !mustCheckCertificateNames(target, owners, namespace)
}

// describeIngressTo names an Ingress in a message that the team in readerNamespace will read. If the Ingress is in
// another namespace, its name is withheld.
func describeIngressTo(readerNamespace, ingressNamespace string, ingress objectref.Ref) string {
	if readerNamespace != ingressNamespace {
		return "Ingress of another namespace"
	}
	return ingress.String()
}

func describeHost(host string) string {
	if host == "" {
		return "any host"
	}
	return "host " + host
}
