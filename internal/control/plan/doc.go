// Package plan decides which load balancers should exist, and with which addresses and settings.
//
// The package does no I/O. The operator and `berth run` call [Build], store the result, and call Build again with
// what they stored. Package resolve prepares the input for them, and also for the doctor and the other inspection
// commands.
//
// Read types.go first, for the input and the result. Then read build.go, which lists the steps in order.
// The steps are in these files:
//
//   - Stored LoadBalancers: balancers.go reads and recycles them, and names.go names them.
//   - Claims: claims.go admits each claim. It uses request.go to read the claim, bind.go to find its LoadBalancer,
//     and classes.go to find its class. Then serving.go describes what to run for the claim.
//   - Gateways: gateways.go plans each Gateway as a synthetic claim, and gatewayports.go opens its ports.
//   - Services of type LoadBalancer: services.go plans them, and sharing.go lets several use one address.
//     ignoredservices.go explains why a Service is not Berth's.
//   - Addresses: pools.go parses the pools, and allocate.go chooses an address. The addresses that cannot be chosen
//     are in released.go, reserved.go and externalips.go.
//   - Settings: settings.go fills in the defaults. The checks are in resources.go, frontend.go, exposure.go,
//     engines.go, drain.go and certificatenames.go.
//   - Limits: limits.go limits load balancers and addresses. For proxies, usage.go measures what they use,
//     allowance.go reads the namespace's ceilings, and demand.go compares the two. For a refused claim,
//     excess.go works out what an admin would have to allow.
//   - F5 and Google Cloud: remote.go checks their classes, and remotetargets.go tracks what to clean up there.
//
// Two rules hold throughout. A refused edit takes nothing down, because the load balancer keeps serving with its last
// accepted settings. A message to one team never names an object of another team, as privacy.go explains.
//
// A function named checkX returns a fault if its rule is broken, and nil otherwise.
//
// The package uses these terms, beside those of docs/concepts/glossary.md:
//
//   - A balancer is the plan for one LoadBalancer object. Its owner is the claim, Gateway or Service that it is bound
//     to. In the ledger, the owner of an address is a LoadBalancer's name.
//   - A LoadBalancer is provisioned if Berth created it. An admin creates the others. The word does not mean "ready".
//   - To recycle a LoadBalancer is to delete it because its owner is gone. To renumber one is to change its addresses.
//   - To admit a claim is to pass its current spec. The accepted settings are those of the last spec that was admitted,
//     and are stored in the LoadBalancer's status.
//   - A synthetic claim is a claim that Build makes up for a Gateway. It is never stored.
//   - A named address is a specific IP address that an owner asks for. A family is IPv4 or IPv6, often passed as the
//     boolean ipv4.
//   - A released address has lost its owner. It is kept while only its last namespace may take it, lingering while a
//     speaker or a remote device still answers for it, and withheld while the allocator must not pick it.
//   - A reserved address is a network's own, such as its broadcast address. A forbidden address belongs to something
//     else, such as a node. A reserved LoadBalancer is different: it waits for the owner that its claimRef names.
//   - A classless Service has no spec.loadBalancerClass. A Service adopts an address by keeping the one in its status.
//   - A direct exposure is any exposure other than VirtualIP.
//   - A total is a limit that an annotation on a Namespace sets, and a quota is a ResourceQuota. A ceiling is one limit
//     of either kind on the namespace's proxies, in one dimension, such as CPU requests. An allowance is all of a
//     namespace's totals and quotas. A claim's demand is what its proxies need of the allowance.
//   - The shipped classes are builtin, nginx and traefik, which the operator creates.
//   - A remote target is an F5 device or a Google Cloud project. An Ingress target, [ingress.Target], is what the
//     Ingress translator knows about a claim.
package plan
