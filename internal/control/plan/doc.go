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
package plan
