package plan

import (
	"cmp"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	berthv1 "github.com/berth-lb/berth/api/v1"
	"github.com/berth-lb/berth/internal/base/fault"
	"github.com/berth-lb/berth/internal/feed/speakerapi"
)

// This file checks the classes of the remote providers, F5 and Google Cloud, and describes what they should serve. A
// driver is the operator's code that programs one such provider. Members are what the provider sends traffic to: node
// ports or pods. A remote target is the device or cloud project, as remotetargets.go explains.

// Remote describes a load balancer that a remote provider serves: F5 or Google Cloud.
type Remote struct {
	berthv1.Engine
	// Addresses are the addresses from a pool that the provider answers for. No speaker announces them.
	// The list is empty for a provider that assigns its own address.
	Addresses []netip.Addr
	// Recorded is true once the stored LoadBalancer has its finalizer, and lists this provider in status.footprints.
	// Nothing may be created at the provider before then, because a crash could leave it there forever.
	Recorded bool
}

// RemoteSettings returns the settings that all remote providers have. It returns nil for any other provider.
func RemoteSettings(settings berthv1.ProviderSettings) *berthv1.Remote {
	switch {
	case settings.F5 != nil:
		return &settings.F5.Remote
	case settings.GCP != nil:
		return &settings.GCP.Remote
	}
	return nil
}

func isRemoteClass(class *berthv1.LoadBalancerClass) bool {
	return RemoteSettings(class.Spec.ProviderSettings) != nil
}

// hasRemoteProvider reports whether a LoadBalancer's status.engine, which may be nil, names a remote provider.
// Despite its name, that field has the settings of any provider other than builtin.
func hasRemoteProvider(engine *berthv1.Engine) bool {
	return engine != nil && RemoteSettings(engine.ProviderSettings) != nil
}

// checkRemoteSettings checks a class's spec.f5 or spec.gcp. It passes a class with any other provider.
func checkRemoteSettings(class *berthv1.LoadBalancerClass) *fault.Fault {
	switch providerOf(class) {
	case berthv1.ProviderF5:
		return checkF5(class.Spec.F5)
	case berthv1.ProviderGCP:
		return checkGCP(class.Spec.GCP, class.Spec.ReclaimPolicy)
	default:
		return nil
	}
}

func checkF5(f5 *berthv1.F5) *fault.Fault {
	switch {
	case f5 == nil:
		return fault.New(ReasonInvalidValue, "spec.provider is f5, but spec.f5 is missing").
			WithRemedy("give its url, clusterName and credentialsSecretName")
	case f5.CredentialsSecretName == "":
		return fault.New(ReasonInvalidValue, "spec.f5.credentialsSecretName is missing").
			WithRemedy("name a Secret in Berth's namespace with username and password")
	}
	// Refuse every URL that the driver would refuse. Otherwise a claim would get a remote target that the driver can
	// neither program nor clean up.
	const field, example = "spec.f5.url", "https://bigip.example.com"
	if problem := checkAPIURL(field, f5.URL, example); problem != nil {
		return problem
	}
	if parsed, err := url.Parse(f5.URL); err == nil && strings.Trim(parsed.Path, "/") != "" {
		return fault.New(ReasonInvalidValue, "%s is %q, which has a path", field, f5.URL).
			WithRemedy("give only the host and port, such as %s", example)
	}
	return nil
}

func checkGCP(gcp *berthv1.GCP, policy berthv1.ReclaimPolicy) *fault.Fault {
	if gcp == nil {
		return fault.New(ReasonInvalidValue, "spec.provider is gcp, but spec.gcp is missing").
			WithRemedy("give its project, clusterName and credentialsSecretName")
	}
	hasSecret := gcp.CredentialsSecretName != ""
	switch {
	case hasSecret == gcp.WorkloadIdentity:
		return fault.New(ReasonInvalidValue, "spec.gcp needs exactly one of credentialsSecretName and workloadIdentity").
			WithRemedy("set one, and leave out the other")
	case policy == berthv1.ReclaimRetain:
		return fault.New(ReasonUnsupported, "spec.reclaimPolicy is Retain, but provider gcp releases its address with the claim").
			WithRemedy("set spec.reclaimPolicy to Delete")
	case gcp.Endpoint != "":
		return checkAPIURL("spec.gcp.endpoint", gcp.Endpoint, "https://compute.googleapis.com/compute/v1/")
	}
	return nil
}

// checkAPIURL checks the URL of a provider's API. The arguments field and example are only for the message.
func checkAPIURL(field, text, example string) *fault.Fault {
	if strings.Contains(text, "@") { // The URL may have a password in it, so the message does not quote it.
		return fault.New(ReasonInvalidValue, "%s has a user name in it", field).
			WithRemedy("put credentials in the Secret, and write a URL such as %s", example)
	}
	parsed, err := url.Parse(text)
	if err != nil || parsed.Scheme != "https" || parsed.Hostname() == "" || parsed.RawQuery != "" || parsed.Fragment != "" {
		return fault.New(ReasonInvalidValue, "%s is %q, but must be an https URL without a query", field, text).
			WithRemedy("write one such as %s", example)
	}
	if port, err := strconv.ParseUint(cmp.Or(parsed.Port(), "443"), 10, 16); err != nil || port == 0 {
		return fault.New(ReasonInvalidValue, "%s is %q, whose port is out of range", field, text).
			WithRemedy("write one from 1 to 65535")
	}
	return nil
}

// requiredExposure returns the only exposure that a remote provider supports. It returns "" for any other provider.
func requiredExposure(provider berthv1.Provider) berthv1.Exposure {
	switch provider {
	case berthv1.ProviderF5:
		return berthv1.ExposureVirtualIP
	case berthv1.ProviderGCP:
		return berthv1.ExposureProvider
	default:
		return ""
	}
}

// checkProviderExposure checks that a provider supports an exposure.
func checkProviderExposure(exposure berthv1.Exposure, provider berthv1.Provider) *fault.Fault {
	required := requiredExposure(provider)
	switch {
	case required != "" && exposure != required:
		return fault.New(ReasonUnsupported, "provider %s has only exposure %s, not %s", provider, required, exposure).
			WithRemedy("set exposure to %s, or leave it out", required)
	case required == "" && exposure == berthv1.ExposureProvider:
		return fault.New(ReasonUnsupported, "exposure Provider is for provider gcp, not %s", provider).
			WithRemedy("set another exposure, or leave it out")
	}
	return nil
}

// memberNodes returns the nodes to whose node ports a remote provider sends traffic, each with its IPs on the network.
// It includes nodes that are not ready, because the provider's own health checks notice a failure sooner.
func (b *builder) memberNodes(settings *berthv1.Settings, network speakerapi.Network) map[string][]netip.Addr {
	isSelected := NodeFilter(settings)
	isOnNetwork := func(ip netip.Addr) bool {
		return len(network.CIDRs) == 0 || slices.ContainsFunc(network.CIDRs, func(cidr netip.Prefix) bool { return cidr.Contains(ip) })
	}
	members := map[string][]netip.Addr{}
	for _, node := range b.Nodes {
		_, excluded := node.Labels[corev1.LabelNodeExcludeBalancers]
		if isSelected(node) && !excluded {
			members[node.Name] = filter(NodeIPs(node), isOnNetwork)
		}
	}
	return members
}

// serveRemotely changes a Serving for a remote provider. The provider answers for the addresses, so no speaker does.
func (b *builder) serveRemotely(balancer *Balancer, serving *Serving, classNetwork *berthv1.Network) {
	engine := *balancer.Object.Status.Engine
	serving.Remote = &Remote{Engine: engine, Addresses: balancer.Addresses()}
	serving.Addresses = nil
	balancer.Announced = nil
	members := cmp.Or(RemoteSettings(engine.ProviderSettings).Members, berthv1.MembersNodePorts)
	if members == berthv1.MembersNodePorts {
		network, _ := parseNetwork(classNetwork) // checkClass reports a malformed network on the class.
		serving.Target.NodePorts = b.memberNodes(&serving.Settings, network)
	}
}
