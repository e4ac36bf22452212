// Package mount names the folders and files through which a pod finds the feed. The operator
// writes these names into pod specs, and the pods read from them.
package mount

// SourceDir is a folder with these three files.
const (
	SourceDir   = "/var/run/berth/feed"
	AddressFile = "address"
	CAFile      = "ca.crt"
	TokenFile   = "token"
)

// StateDir is the tmpfs on which a pod keeps its last state from the feed.
const StateDir = "/var/run/berth/state"

// Audience is what a pod's token must be issued for, which makes it useless at the API server.
const Audience = "berth-feed"
