package v1

// Annotations on a Namespace that set its totals, in all classes together. The roles edit and admin cannot write them.
const (
	// AnnotationMaxLoadBalancers is the most load balancers that Berth makes for the namespace's claims, Gateways and Services.
	AnnotationMaxLoadBalancers = "berth.dev/max-load-balancers"
	// AnnotationMaxProxies is the most proxies that the namespace's claims and Gateways may have.
	AnnotationMaxProxies = "berth.dev/max-proxies"
	// AnnotationMaxProxyCPU is the most CPU that those proxies may request.
	AnnotationMaxProxyCPU = "berth.dev/max-proxy-cpu"
	// AnnotationMaxProxyMemory is the most memory that those proxies may request.
	AnnotationMaxProxyMemory = "berth.dev/max-proxy-memory"
	// AnnotationIgnoreQuota, set to "true", keeps the proxies out of the namespace's ResourceQuotas.
	AnnotationIgnoreQuota = "berth.dev/ignore-resource-quota"
)

// AnnotationOwnLimits, set to "true" on the shipped class nginx or traefik, stops it from taking the limits of builtin.
const AnnotationOwnLimits = "berth.dev/own-limits"
