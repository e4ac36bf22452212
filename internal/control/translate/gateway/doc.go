// Package gateway translates Gateway API objects into requests for load balancers, route tables and statuses. It does no I/O.
//
// Package resolve calls the first three steps below, and the operator and `berth run` call the fourth:
//
//  1. Read, in read.go, finds Berth's Gateways and what each one needs from the plan.
//  2. After planning, Estimator.Demands in demand.go and Reading.HostUses in owners.go describe the routes to the
//     Ingress translator. That translator applies the memory limits and picks the hosts' owners for both APIs.
//  3. Translate, in translate.go, attaches routes to listeners and builds the route tables.
//  4. Result.StatusUpdates, in status.go, computes the statuses once the state of the load balancers is known.
//
// Terms, besides those in the glossary:
//   - route: an HTTPRoute, GRPCRoute, TLSRoute, TCPRoute or UDPRoute. A route of the route table is called a table route.
//   - entry: one match of one rule of a route. It becomes a table route for each listener and host.
//   - parent: a Gateway or a ListenerSet. An attachment is the outcome of one parentRef of a route.
//   - virtual host: a listener's form in a route table, with its port, hostname and certificates.
//   - placement: the plan's answer to a Gateway's request. Its target is the load balancer that serves the Gateway.
//   - refusal: a fault that keeps something from being accepted. An unresolved fault makes the condition ResolvedRefs
//     false.
//   - demand: an estimate of the memory that one object needs, from which package cost decides whether the object is
//     served.
//
// Start with types.go for the inputs and outputs, and then read translate.go. The other files cover:
//
//   - listener.go and virtualhosts.go: checking a listener, and adding it to a table with its certificates
//   - routes.go and attach.go: one form for all five kinds of route, and the listeners that a route attaches to
//   - rules.go, filters.go and backends.go: a rule's matches, filters and backends
//   - access.go, grants.go and policies.go: access annotations, ReferenceGrants and BackendTLSPolicies
//   - limit.go: what happens to an object that exceeds a memory limit
//   - gatewaystatus.go and conditions.go: the statuses of Gateways and ListenerSets
package gateway
