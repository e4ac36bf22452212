// Package standalone implements `berth run`, which serves claims and Gateways from files with no cluster. It runs the
// operator's plan and translator, the proxies and the speaker in one process.
//
// The CLI and `berth demo` call [Run]. Commands that only read files, such as `berth validate` and `berth explain`,
// call [Check] or [Resolve].
//
// Start in run.go, which has the main loop. After each change, the loop takes three steps:
//
//  1. Resolve the files into a plan and route tables (resolve.go, gateways.go). The load balancers and their addresses
//     are kept in a store (store.go), which is saved to the state folder (statefile.go).
//  2. Serve the plan (serve.go). Each address of a claim has its own proxy (frontend.go, listen.go), and one speaker
//     announces the addresses on the LAN (announcer.go, group.go).
//  3. Report the result as a [Status] (status.go, findings.go), which a [Printer] prints (printer.go, cutoff.go).
//
// The loop also looks up the endpoints that are DNS names (dns.go), and issues default certificates (certificates.go).
package standalone
