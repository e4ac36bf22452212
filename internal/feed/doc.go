// Package feed carries configuration from the operator to speakers and proxies, and carries their reports back. The
// operator runs a Server. Each speaker and each proxy runs a Receiver.
//
// The configuration is a document: a map from keys to JSON values. The server sends a snapshot of the document, and
// after that only the entries that change. Every message is one line of JSON, sent over TLS.
//
// A receiver ignores fields and keys that it does not know. An operator refuses a pod that speaks another version of
// the feed. That pod stays disconnected and keeps its last document.
//
// Start with protocol.go, which defines the messages. The other files cover these parts:
//   - server.go and receiver.go are the two ends of a connection. wire.go and stream.go read and write its lines.
//   - edition.go holds one version of a document in memory. state.go saves the document for a restart.
//   - table.go and filters.go turn a route table into a document and back. config.go does the same for the speakers.
//   - credentials.go, source.go and keys.go handle the feed's certificate, a pod's token and key rotation.
package feed
