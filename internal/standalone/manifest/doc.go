// Package manifest reads Kubernetes manifests from files into typed objects. It does what an API server would do: it
// applies defaults, and refuses invalid objects. Each refusal is a [Finding] with a file, a line and a remedy.
//
// `berth run` follows edits with a [Reader]. Commands that read the files once, such as `berth validate`, call [Load].
// Both give a [Set].
//
// Start in set.go, which has the result types, and then read reader.go. A file goes through these steps:
//
//  1. scan.go finds the files and reads their bytes. watch.go decides when to scan again.
//  2. syntax.go parses the YAML or JSON into nodes, and node.go has the helpers for those nodes.
//  3. parse.go finds the objects among the nodes, and kinds.go recognises their kinds.
//  4. decode.go turns each object into its Go type.
//  5. admit.go and the admit_*.go files apply defaults and validate.
//
// report.go, report_custom.go and suggest.go word the findings.
package manifest
