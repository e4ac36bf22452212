// Package explain predicts what a load balancer would do with a request, and lists the DNS records that the load balancers need.
// `berth explain` and `berth dns` call it. It does no I/O. It runs the proxy's own routing code, in package dispatch,
// and describes the result in words.
//
// Start in explain.go, which chooses the load balancers that would get the request.
//
//   - request.go parses the request, and report.go has the types of the output.
//   - balancer.go describes the request's path through one load balancer.
//   - predict.go, simulation.go and answer.go run the proxy's decision. describe.go says what each filter does.
//   - misses.go and gatewaymisses.go find near misses: rules in the route table that almost took the request.
//   - ingresses.go and gateways.go find the near misses that never got into a route table.
//   - records.go is for `berth dns`.
package explain
