// Package manifest reads Kubernetes manifests from files into typed objects. It does what an API server would do: it
// applies defaults, and refuses invalid objects. Each refusal is a [Finding] with a file, a line and a remedy.
//
// `berth run` follows edits with a [Reader]. Commands that read the files once, such as `berth validate`, call [Load].
// Both give a [Set].
//
// Terms:
//
//   - A finding is a problem or a notice. A file with a problem is refused whole, and a notice is only information.
//   - A node is a value in the YAML library's parse tree, and not a Kubernetes Node. Its shape is its type in plain
//     words, such as "a list".
//   - A field's path says where the field is in its object, as in spec.listeners[0].port.
//   - To admit an object is to apply its defaults and validate it, as an API server does.
//   - A version of a file is its content at one moment. A version is good if it has no problem, and is accepted once it
//     has stayed unchanged for long enough.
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
