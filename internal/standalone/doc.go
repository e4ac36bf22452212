// Package standalone implements `berth run`, which serves claims and Gateways from files with no cluster. It runs the
// operator's plan and translator, the proxies and the speaker in one process.
//
// The CLI and `berth demo` call [Run]. Commands that only read files, such as `berth validate` and `berth explain`,
// call [Check] or [Resolve].
//
// Terms:
//
//   - A set is the objects of all the files at one moment. A resolution is the plan and the route tables of a set.
//   - A finding is a problem or a notice about a file or an object. A problem needs a fix, and a notice is only
//     information.
//   - A host is a machine that runs `berth run`. A group is several hosts that serve the same files, and each of them
//     is a peer. Peers elect a holder for each address, as a cluster's nodes do.
//   - A frontend is the proxy that serves one claim on one address. It is not related to routing.Frontend.
//   - A fallback port is 8080 or 8443. It replaces the default port 80 or 443 if the user may not bind that port.
//   - The store keeps the load balancers and the ledger from one plan to the next, as the API server does on a cluster.
//     A draft is a copy of the store that replaces the store once it has been saved.
//   - A reserved address is a network, broadcast or gateway address of one of the host's networks.
//
// Start in run.go, which has the main loop. After each change, the loop takes three steps:
//
//  1. Resolve the files into a plan and route tables (resolve.go, gateways.go). The load balancers and their addresses
//     are kept in a store (store.go), which is saved to the state folder (statefile.go).
//  2. Serve the plan (serve.go). Each address of a claim has its own proxy (frontend.go, listen.go), and one speaker
//     announces the addresses on the LAN (announcer.go, group.go).
//  3. Report the result as a [Status] (status.go, findings.go, traffic.go), which a [Printer] prints (printer.go, cutoff.go).
//
// Prometheus can scrape the latest status and the proxies (metrics.go, metricsport.go).
//
// The loop also looks up the endpoints that are DNS names (dns.go), and issues default certificates (certificates.go).
package standalone
