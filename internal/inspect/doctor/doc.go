// Package doctor finds what is wrong on the path from a client to a pod, and says how to fix it. It changes nothing.
// `berth doctor` and the dashboard call it.
//
// Start in examine.go. Examine reads a cluster, sends the probes, and then runs every check. The other entry points are
// ExamineNamespace, for a team, ExamineObjects, for manifest files, and Advise, for the address ranges of a cluster
// that does not exist yet.
//
//   - examination.go has the data that the checks read, and report.go has the findings that they write.
//   - checks.go lists the checks.
//   - probes.go and probetargets.go send the probes. backends.go finds the Service ports that get traffic.
//   - Most other files hold one group of checks, and begin with a function named checkSomething.
//
// Terms:
//   - A check looks for one kind of trouble, and reports it as findings. What a check cannot decide is listed as "not
//     checked".
//   - The examination is everything that one run has read and probed. The checks get it as e, and the report as r.
//   - A probe is a real connection or DNS lookup that tests one step of the path.
//   - A node record is what a node's speaker has reported about that node's interfaces, routes, DNS servers and DHCP
//     leases.
//   - A translator is the operator's code that turns Ingresses or Gateway API objects into route tables.
//   - A call is a connection that a team's object makes its proxies open, such as to an auth URL.
//   - A total is a limit on all load balancers or proxies of one namespace together. It is an annotation on the
//     Namespace.
//   - A virtual host is one listener of a Gateway, as the route table has it.
//   - A virtual IP is a load balancer's address. The doctor says so where "address" could mean a node's own IP.
//
// The doctor computes the plan itself. In the plan's types, x.Stored is an object as it was read from the cluster, and
// x.Object is a LoadBalancer as the operator would write it.
package doctor
