// Package ingress translates Ingresses into route tables, one table for each claim. It does no I/O.
// One translation gives both the routes and the faults that their authors see, so the two cannot disagree.
//
// Package resolve runs the translation for the operator and for berth run. The migrate and status commands also call Translate.
// Package gateway and the doctor use the Resolver to look up Services and Secrets by the same rules.
//
// Terms, besides those in the glossary:
//   - target: a claim, with the settings that translation needs. An Ingress is bound to the target that serves its class.
//   - member: one bound Ingress, or the claim itself, which has its own default backend, listeners and certificate.
//   - group: the members that share hosts, and so are translated together. A group is outdated if it must be translated
//     again.
//   - scope: one namespace's routes and settings on one host.
//   - protected: having an access rule.
//   - demand: an estimate of the memory that one object needs. An object whose demand exceeds a memory limit is refused.
//   - call: a connection that a tenant makes a proxy open. The tenant's namespace is the caller.
//   - contained: said of a Service whose endpoints are all its namespace's pods, granted nodes, or outside the cluster.
//   - compatibility: the claim's setting "compatibility: IngressNginx", which applies ingress-nginx's defaults and path
//     rules.
//   - hidden: said of the Secrets or ConfigMaps that the user of a command may not list. They are assumed to be valid.
//   - problem: a variable's name for a fault, since "fault" names the package.
//   - written: said of a host or path as its author wrote it, before it is checked and normalised.
//
// Start in types.go, which has the Input and the Result. Then read translator.go.
//
// The Translator remembers its last input, and translates only what a change affects:
//   - groups.go splits a claim's Ingresses into groups that share hosts. rebuild.go translates the outdated groups.
//   - dependencies.go records which objects each group has read.
//   - refresh.go and endpointupdate.go update endpoints without translating any route.
//   - demand.go and sizes.go estimate the memory that an Ingress needs. limit.go leaves out the Ingresses that exceed a limit.
//   - owners.go decides which namespace owns each host of a shared claim.
//   - classes.go finds the unbound Ingresses whose class is a near miss of a target's.
//
// A builder translates one group:
//   - builder.go and ingresses.go give the order of the steps. claim.go adds the claim's own backends and certificate.
//   - routes.go and paths.go make a route of each path. routeconfig.go gives the route its backend and filters.
//   - canaries.go, redirects.go, aliases.go, passthrough.go and certificates.go each add one feature.
//   - access.go and protected.go make sure that no request bypasses an access rule.
//   - options.go, annotations.go and filters.go read the berth.dev annotations. Package annotations reads those of ingress-nginx.
//
// The Resolver looks up the objects that routes refer to:
//   - resolver.go is its entry point. services.go, backends.go and endpoints.go make a backend of a Service's port.
//   - secrets.go checks certificates.
//   - calls.go, callgrants.go and addresses.go decide what a namespace may call, which means where it may make a proxy connect.
//   - calltls.go, callaudit.go and clustertable.go verify those calls, report them to admins, and let proxies check DNS names.
package ingress
