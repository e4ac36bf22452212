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
//
// Terms:
//   - An entry is one key of a document, with its value. An edition is one version of a document, held in memory.
//   - An update is a message from the server. It is a snapshot if it has the whole document.
//   - A digest is a hash of a document's content. A receiver acknowledges a document by reporting its digest.
//   - A revision says how recent an operator replica's view of the cluster is.
//   - A topic names one document: the speakers' config, for example, or one load balancer's route table.
//   - A session is one connection between a receiver and an operator replica. A ping is a message with nothing new.
//   - The state file and its journal are where a receiver saves its document for a restart.
//   - A shared filter is a large filter that has an entry of its own, to which routes refer.
//   - A fingerprint is a short hash of cryptographic keys, by which the operator sees which keys a pod has loaded.
package feed
