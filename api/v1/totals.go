package v1

// Annotations on a Namespace that set its totals. A total limits the namespace in all classes together.
// A team cannot raise its own totals, because the ClusterRoles edit and admin cannot write a Namespace.
const (
	// AnnotationMaxLoadBalancers is the most load balancers that Berth creates for the namespace's claims,
	// Gateways and Services.
	AnnotationMaxLoadBalancers = "berth.dev/max-load-balancers"
	// AnnotationMaxProxies is the most proxies that the namespace's claims and Gateways may have.
	AnnotationMaxProxies = "berth.dev/max-proxies"
	// AnnotationMaxProxyCPU is the most CPU that those proxies may request.
	AnnotationMaxProxyCPU = "berth.dev/max-proxy-cpu"
	// AnnotationMaxProxyMemory is the most memory that those proxies may request.
	AnnotationMaxProxyMemory = "berth.dev/max-proxy-memory"
	// AnnotationIgnoreQuota, set to "true", stops the proxies from counting against the namespace's ResourceQuotas.
	AnnotationIgnoreQuota = "berth.dev/ignore-resource-quota"
)

// AnnotationOwnLimits turns off the sharing of limits. By default, a limit that an admin lowers in the class builtin also
// applies to the classes nginx and traefik. Set to "true" on nginx or traefik, the annotation exempts that class.
// On builtin, it exempts both.
const AnnotationOwnLimits = "berth.dev/own-limits"
