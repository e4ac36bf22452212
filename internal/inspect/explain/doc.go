// Package explain predicts what a load balancer would do with a request, and lists the DNS records that the load balancers need.
// `berth explain` and `berth dns` call it. It does no I/O. It runs the proxy's own routing code, in package dispatch,
// and describes the result in words.
//
// Start in explain.go, which chooses the load balancers that would get the request.
//
//   - query.go and request.go parse the request, and report.go has the types of the output.
//   - balancer.go describes the request's path through one load balancer.
//   - predict.go, simulation.go and answer.go run the proxy's decision. describe.go says what each filter does.
//   - observed.go adds what the proxies have really seen.
//   - misses.go and gatewaymisses.go find near misses: rules in the route table that almost took the request.
//   - ingresses.go and gateways.go find the near misses that never got into a route table.
//   - records.go is for `berth dns`.
//
// Terms:
//   - A rule is a route, as the output calls it. The winner is the route that gets the request.
//   - A near miss is a rule that its author might have expected to get the request. It has a CamelCase reason, and a
//     "why" that explains the reason in words.
//   - The answer is what the client gets: a forwarded request, a redirect, an error or a closed connection.
//   - A proviso is something that must hold for the answer and cannot be predicted, such as "the password is right".
//   - A draw is the proxy's random choice among weighted backends. A simulation is one run of the proxy's code, in which
//     the result of each draw is fixed.
//   - A virtual host is a set of routes that compete for requests: those of one Gateway listener, or those of all
//     Ingresses.
//   - A stream is a connection that the proxy forwards without reading HTTP.
package explain
