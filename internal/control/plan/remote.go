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

// Remote is a load balancer that a provider outside the cluster serves.
type Remote struct {
	berthv1.Engine
	// Addresses come from a pool, and no speaker announces them. It is empty where the provider gives its own.
	Addresses []netip.Addr
	// Recorded says that its footprint is stored, so nothing that is created there can be forgotten.
	Recorded bool
}

// RemoteSettings is nil for a provider that runs in the cluster.
func RemoteSettings(engines berthv1.Engines) *berthv1.Remote {
	switch {
	case engines.F5 != nil:
		return &engines.F5.Remote
	case engines.GCP != nil:
		return &engines.GCP.Remote
	}
	return nil
}

func checkRemote(class *berthv1.LoadBalancerClass) *fault.Fault {
	f5, gcp := class.Spec.F5, class.Spec.GCP
	switch name := providerOf(class); {
	case name == berthv1.ProviderF5 && f5 == nil:
		return fault.New(ReasonInvalidValue, "spec.provider is f5, but spec.f5 is missing").WithRemedy("give its url, clusterName and credentialsSecretName")
	case name == berthv1.ProviderGCP && gcp == nil:
		return fault.New(ReasonInvalidValue, "spec.provider is gcp, but spec.gcp is missing").WithRemedy("give its project, clusterName and credentialsSecretName")
	case f5 != nil && f5.CredentialsSecretName == "":
		return fault.New(ReasonInvalidValue, "spec.f5.credentialsSecretName is missing").WithRemedy("name a Secret in Berth's namespace with username and password")
	case f5 != nil:
		return checkDeviceURL(f5.URL)
	case gcp == nil:
		return nil
	case (gcp.CredentialsSecretName != "") == gcp.WorkloadIdentity:
		return fault.New(ReasonInvalidValue, "spec.gcp needs exactly one of credentialsSecretName and workloadIdentity").WithRemedy("set one")
	case class.Spec.ReclaimPolicy == berthv1.ReclaimRetain:
		return fault.New(ReasonUnsupported, "spec.reclaimPolicy is Retain, but provider gcp releases its address with the claim").WithRemedy("write Delete")
	case gcp.Endpoint != "":
		return checkEndpoint("spec.gcp.endpoint", gcp.Endpoint, "https://compute.googleapis.com/compute/v1/")
	}
	return nil
}

// checkDeviceURL is as strict as the driver, or a claim would get a footprint that can be neither served nor removed.
func checkDeviceURL(text string) *fault.Fault {
	const field, example = "spec.f5.url", "https://bigip.example.com"
	if problem := checkEndpoint(field, text, example); problem != nil {
		return problem
	}
	if parsed, err := url.Parse(text); err == nil && strings.Trim(parsed.Path, "/") != "" {
		return fault.New(ReasonInvalidValue, "%s is %q, which has a path", field, text).WithRemedy("give only the host and port, such as %s", example)
	}
	return nil
}

func checkEndpoint(field, text, example string) *fault.Fault {
	parsed, err := url.Parse(text)
	if strings.Contains(text, "@") { // It may hold a password, so it is not repeated.
		return fault.New(ReasonInvalidValue, "%s has a user name in it", field).WithRemedy("put credentials in the Secret, and write a URL such as %s", example)
	}
	if err != nil || parsed.Scheme != "https" || parsed.Hostname() == "" || parsed.RawQuery != "" || parsed.Fragment != "" {
		return fault.New(ReasonInvalidValue, "%s is %q, which is not an https URL with no query", field, text).WithRemedy("write one such as %s", example)
	}
	if port, err := strconv.ParseUint(cmp.Or(parsed.Port(), "443"), 10, 16); err != nil || port == 0 {
		return fault.New(ReasonInvalidValue, "%s is %q, whose port is out of range", field, text).WithRemedy("write one from 1 to 65535")
	}
	return nil
}

// onlyExposure is the one that a provider outside the cluster has, or empty for any other provider.
func onlyExposure(provider berthv1.Provider) berthv1.Exposure {
	return map[berthv1.Provider]berthv1.Exposure{berthv1.ProviderF5: berthv1.ExposureVirtualIP, berthv1.ProviderGCP: berthv1.ExposureProvider}[provider]
}

func checkProviderExposure(exposure berthv1.Exposure, provider berthv1.Provider) *fault.Fault {
	switch only := onlyExposure(provider); {
	case only != "" && exposure != only:
		return fault.New(ReasonUnsupported, "provider %s has only exposure %s, not %s", provider, only, exposure).WithRemedy("name that one, or none")
	case only == "" && exposure == berthv1.ExposureProvider:
		return fault.New(ReasonUnsupported, "exposure Provider is for provider gcp, not %s", provider).WithRemedy("name another, or none")
	}
	return nil
}

// memberNodes has the addresses of the nodes whose node ports get a load balancer's traffic.
// Readiness plays no part: the provider checks each member itself, and does so sooner.
func (b *builder) memberNodes(settings *berthv1.Settings, network speakerapi.Network) map[string][]netip.Addr {
	selects := NodeFilter(settings)
	members := map[string][]netip.Addr{}
	for _, node := range b.Nodes {
		_, excluded := node.Labels[corev1.LabelNodeExcludeBalancers]
		if selects(node) && !excluded {
			members[node.Name] = slices.DeleteFunc(NodeIPs(node), func(ip netip.Addr) bool {
				return len(network.CIDRs) > 0 && !slices.ContainsFunc(network.CIDRs, func(cidr netip.Prefix) bool { return cidr.Contains(ip) })
			})
		}
	}
	return members
}

// serveRemotely fills in what differs for a provider outside the cluster.
func (b *builder) serveRemotely(balancer *Balancer, serving *Serving, classNetwork *berthv1.Network) {
	engine := *balancer.Object.Status.Engine
	serving.Remote, serving.Addresses, balancer.Announced = &Remote{Engine: engine, Addresses: balancer.Addresses()}, nil, nil
	if cmp.Or(RemoteSettings(engine.Engines).Members, berthv1.MembersNodePorts) == berthv1.MembersNodePorts {
		network, _ := parseNetwork(classNetwork) // a class reports its own malformed one
		serving.Target.NodePorts = b.memberNodes(&serving.Settings, network)
	}
}
