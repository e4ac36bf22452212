// Package doctor finds what is wrong on the path from a client to a pod, and says how to fix it. It changes nothing.
// `berth doctor` and the dashboard call it.
//
// Start in examine.go. Examine reads a cluster, sends the probes, and then runs every check. The other entry points are
// ExamineObjects, for manifest files, and Advise, for the address ranges of a cluster that does not exist yet.
//
//   - examination.go has the data that the checks read, and report.go has the findings that they write.
//   - checks.go lists the checks.
//   - probes.go and probetargets.go send the probes. backends.go finds the Service ports that get traffic.
//   - Most other files hold one group of checks, and begin with a function named checkSomething.
package doctor
